"""The `robolit` command. Each subcommand is a module with a `main(arguments)`."""

import sys
from contextlib import suppress
from importlib import import_module

from robolit.errors import expected, unknown
from robolit.progress import note

COMMANDS = {
    "demo": ("demo", "See a policy fail when the scene changes, and what LIT and augmentation do about it."),
    "data check": ("check", "Say what a dataset holds, and whether it can be trained on."),
    "data collect": ("collect", "Record scripted demonstrations on the tabletop, or with a simulated SO-101."),
    "data replay": ("replay", "Replay LIBERO's demonstrations into a LeRobot dataset."),
    "train": ("train", "Train a policy, or resume its training."),
    "eval": ("evaluate", "Measure a policy's success in a simulator."),
    "compare": ("compare", "Set results side by side, with paired statistics."),
    "study": ("study", "Train and score recipes over several seeds, and compare them."),
    "inspect": ("inspect", "See what a policy looks at and depends on, without a robot."),
    "serve": ("serve", "Serve a policy over openpi's WebSocket protocol."),
    "trial": ("trial", "Compare policies on a robot, blind and in pairs."),
    "push": ("push", "Upload a policy to the Hugging Face Hub."),
}


def _usage() -> str:
    commands = "\n".join(f"  {name:<14}{summary}" for name, (_, summary) in COMMANDS.items())
    more = "`robolit COMMAND --help` lists a command's options, and `robolit --version` prints the version."
    return f"usage: robolit COMMAND [OPTIONS]\n\n{commands}\n\n{more}"


def _dispatch(arguments: list[str]) -> None:
    for name, (module, _) in COMMANDS.items():
        words = name.split()
        if arguments[: len(words)] == words:
            return import_module(f"robolit.cli.{module}").main(arguments[len(words) :])
    if arguments == ["--version"]:
        from robolit.provenance import VERSION

        return print(f"robolit {VERSION}")
    if arguments and not {"-h", "--help"} & set(arguments):
        raise unknown("command", " ".join(arguments[: 2 if arguments[0] == "data" else 1]), COMMANDS)
    print(_usage())


def _fail(message: str, status: int) -> int:
    with suppress(OSError):
        note(f"robolit: {message}")
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:  # It is the full disk. Left open, Python would try again as it exits, and change the status.
            with suppress(OSError):
                stream.close()
    return status


def main(arguments: list[str] | None = None) -> int:
    """Runs a command. Returns 0, or 2 after one message for bad input or an error of the system, or 130 for Ctrl-C."""
    try:
        _dispatch(sys.argv[1:] if arguments is None else arguments)
        sys.stdout.flush()
    except Exception as error:
        if cause := expected(error):
            return _fail(str(cause), 2)
        raise
    except KeyboardInterrupt:
        return _fail("Interrupted. The same command goes on from what was saved.", 130)
    return 0
