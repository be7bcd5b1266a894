from contextlib import suppress
from dataclasses import dataclass, field
from threading import Event

import tyro

import robolit
from robolit.cli.common import JsonObject, parse


@dataclass
class Options:
    """Serve a policy over openpi's WebSocket protocol, until Ctrl-C."""

    run: tyro.conf.Positional[str]
    """A run, a checkpoint's folder of ours or of LeRobot's, or a Hub id."""
    data: tuple[str, ...] = ()
    """For a LeRobot checkpoint, the datasets that it was trained on. They give its rate and its limits."""
    bind: str = "127.0.0.1"
    """The address to listen on. Any but loopback needs a token in ROBOLIT_TOKEN."""
    port: int = 8000
    """0 takes a free one."""
    absent: tuple[str, ...] = ()
    """Cameras that the policy must do without."""
    rename: JsonObject = field(default_factory=dict)
    """The policy's name for each camera that clients call otherwise, such as '{"wrist_image": "wrist"}'."""
    prompt: str | None = None
    """The instruction, for requests that carry none."""
    checkpoint: int | None = None
    """The step of the run's checkpoint. Default: the latest."""
    device: str | None = None
    """Default: a GPU if there is one."""
    limit_scale: float = 1.0
    """A multiple of the demonstrations' largest step, and of their lead over the state. inf lifts every limit."""
    trust_code: bool = False
    """Let the checkpoint import the outside code that it names."""


def main(arguments: list[str]) -> None:
    """Runs `robolit serve`."""
    options = vars(parse(Options, "serve", arguments))
    with robolit.serve(**options) as server, suppress(KeyboardInterrupt):
        print(f"Serving on {server.url}", flush=True)
        Event().wait()
