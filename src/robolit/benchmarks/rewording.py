"""Rewordings of an instruction that keep its meaning. The phrases are model-written."""

import re
from dataclasses import dataclass

import numpy as np

REQUESTS = ("could you {}", "please {}", "i would like you to {}", "go ahead and {}")
ASIDES = (
    "we have guests coming over tonight, so before i forget, {}",
    "it has been a long day and the room is a mess, so when you get a chance, {}",
    "i am on the phone and have my hands full, so {} for me, thanks",
)
REASONS = (
    "everything else is already where it belongs, so all that is left to do is to {}",
    "i cannot get on with the next step until you {}",
    "the job will count as finished once you {}",
)


def _pick(options: tuple[str, ...], random: np.random.Generator) -> str:
    return options[random.integers(len(options))]


def _substitute(text: str, table: dict[str, tuple[str, ...]], random: np.random.Generator) -> str:
    phrases = "|".join(sorted(table, key=len, reverse=True))
    return re.sub(rf"\b({phrases})\b", lambda found: _pick(table[found[0]], random), text)


@dataclass(frozen=True)
class Wording:
    """A benchmark's other words for those in its instructions."""

    synonyms: dict[str, tuple[str, ...]]  # of verbs and prepositions
    descriptions: dict[str, tuple[str, ...]]  # of things

    def reword(self, instruction: str, level: int, random: np.random.Generator) -> str:
        """1: a request. 2: other verbs. 3: those, amid small talk. 4: things described. 5: all, as a reason."""
        if level >= 2:
            instruction = _substitute(instruction, self.synonyms | (self.descriptions if level >= 4 else {}), random)
        frames = {1: REQUESTS, 3: ASIDES, 5: REASONS}.get(level, ("{}",))
        return _pick(frames, random).format(instruction)
