"""The error that users see as one message, never as a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec


class RobolitError(Exception):
    """Bad input or a missing prerequisite. The message names the cause and the fix."""


def unknown(kind: str, name: object, choices: Iterable[object]) -> RobolitError:
    names = list(map(str, choices))
    nearest = "".join(f" Did you mean {match}?" for match in get_close_matches(str(name).lower(), names, n=1))
    return RobolitError(f"Unknown {kind} {name!r}.{nearest} Choose from: {', '.join(names)}.")


def require_extra(extra: str, *modules: str) -> None:
    for module in modules:
        if find_spec(module) is None:
            raise RobolitError(
                f"This needs the `{extra}` extra, and {module} is not installed. In the robolit checkout, "
                f'run `uv sync --extra {extra}` or `pip install ".[{extra}]"`.'
            )


def require_at_least(minimum: float, **options: float | None) -> None:
    for name, value in options.items():
        if value is not None and not value >= minimum:
            raise RobolitError(f"--{name.replace('_', '-')} must be at least {minimum}, not {value}.")
