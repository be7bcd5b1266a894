"""`--episodes` and `--exclude-episodes`: which episodes are read at all."""

import re
from dataclasses import replace

from robolit.data.config import DataOptions
from robolit.data.lerobot.metadata import Metadata
from robolit.errors import RobolitError


def _named(option: str, text: str, numbers: list[int]) -> set[int]:
    found = set()
    for piece in text.replace(" ", "").split(","):
        if not (match := re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", piece)) or int(match[1]) > int(match[2] or match[1]):
            raise RobolitError(f"--{option} takes numbers and rising ranges, such as 0-39,45, not {text!r:.80}.")
        first, last = int(match[1]), int(match[2] or match[1])
        # A range may span episodes that were deleted.
        if last > numbers[-1] or not (inside := {number for number in numbers if first <= number <= last}):
            raise RobolitError(f"--{option} names {piece}, but there is no episode {last}; the last is {numbers[-1]}.")
        found |= inside
    return found


def selected(listings: list[Metadata], options: DataOptions) -> list[Metadata]:
    """The datasets with only the chosen episodes. Those of several are numbered from 0, one dataset after another."""
    if options.episodes is None and options.exclude_episodes is None:
        return listings
    places = [(place, index) for place, meta in enumerate(listings) for index in meta.listing]
    by_number = {index: (0, index) for _, index in places} if len(listings) == 1 else dict(enumerate(places))
    numbers = list(by_number)
    kept = set(numbers) if options.episodes is None else _named("episodes", options.episodes, numbers)
    if options.exclude_episodes is not None:
        kept -= _named("exclude-episodes", options.exclude_episodes, numbers)
    if not kept:
        raise RobolitError("--exclude-episodes leaves no episode.")
    pairs = [by_number[number] for number in kept]
    chosen = (frozenset(index for place, index in pairs if place == own) for own in range(len(listings)))
    return [replace(meta, chosen=own) for meta, own in zip(listings, chosen, strict=True) if own]
