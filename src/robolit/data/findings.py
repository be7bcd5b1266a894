"""What is wrong with a dataset. All of it is gathered, so that one report names everything."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from robolit.errors import RobolitError

SHOWN = 5


def some(items: Iterable[object]) -> str:
    """The first few, and how many more there are."""
    names = list(map(str, items))
    return ", ".join(names[:SHOWN]) + f" and {len(names) - SHOWN:,} more" * (len(names) > SHOWN)


@dataclass
class Findings:
    """Messages about a dataset: `errors`, which keep it from being trained on, and `warnings`, which do not."""

    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @contextmanager
    def noting(self) -> Iterator[None]:
        """An error inside is noted, and the work after it goes on."""
        try:
            yield
        except RobolitError as error:
            self.errors.append(str(error))

    def require_none(self) -> None:
        """Raises one RobolitError with all the errors, if there are any."""
        if self.errors:
            raise RobolitError("\n".join(dict.fromkeys(self.errors)))
