"""The error that users see as one message, never as a traceback."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec


class RobolitError(Exception):
    """Bad input or a missing prerequisite. The message names the cause and the fix."""


def expected(error: BaseException) -> RobolitError | None:
    """As one message, if the cause is the user's input or the system, such as a full disk. None for a bug."""
    if isinstance(error, RobolitError):
        return error
    # Libraries in Rust, such as safetensors, give the system's errors types of their own.
    if isinstance(error, OSError) or re.search(r"\(os error \d+\)", str(error)):
        text = str(error).strip() or type(error).__name__
        return RobolitError(text.splitlines()[-1] if "Traceback" in text else text)  # A data loader's has one.
    return expected(error.__cause__) if error.__cause__ else None


def unknown(kind: str, name: object, choices: Iterable[object]) -> RobolitError:
    """The error for a name that is not among the choices, with the nearest one."""
    names = list(map(str, choices))
    nearest = "".join(f" Did you mean {match}?" for match in get_close_matches(str(name).lower(), names, n=1))
    return RobolitError(f"Unknown {kind} {name!r}.{nearest} Choose from: {', '.join(names)}.")


def require_extra(extra: str, *modules: str) -> None:
    """Says how to install the extra, if one of its modules is missing."""
    for module in modules:
        if find_spec(module) is None:
            raise RobolitError(
                f"This needs the `{extra}` extra, and {module} is not installed. In the robolit checkout, "
                f'run `uv sync --extra {extra}` or `pip install ".[{extra}]"`.'
            )


def require_at_least(minimum: float, **options: float | None) -> None:
    """Refuses an option under `minimum`, by its flag. None passes."""
    for name, value in options.items():
        if value is not None and not value >= minimum:
            raise RobolitError(f"--{name.replace('_', '-')} must be at least {minimum}, not {value}.")


class UnknownInstruction(RobolitError):
    """A policy refuses to act on text that means none of the instructions that it was trained on."""
