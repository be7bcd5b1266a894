"""Rewordings of LIBERO's instructions that keep their meaning. The phrases are model-written."""

import re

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
SYNONYMS = {
    "pick up": ("grab", "lift", "take"),
    "place": ("set", "put"),
    "put": ("place", "set"),
    "next to": ("beside", "alongside"),
    "on top of": ("atop",),
    "open": ("pull open", "slide open"),
    "close": ("shut",),
    "push": ("slide", "nudge"),
    "turn on": ("switch on", "fire up"),
    "from table center": ("from the middle of the table",),
}
DESCRIPTIONS = {
    "alphabet soup": ("can of soup with letter-shaped pasta",),
    "basket": ("woven container",),
    "bbq sauce": ("bottle of barbecue condiment",),
    "black bowl": ("dark round vessel for cereal", "dark-coloured deep dish"),
    "book": ("bound volume for reading",),
    "bowl": ("round vessel for cereal",),
    "butter": ("block of churned dairy fat",),
    "cabinet": ("storage unit",),
    "caddy": ("desk organiser",),
    "chocolate pudding": ("cocoa dessert",),
    "cookie box": ("carton of biscuits",),
    "cream cheese": ("soft dairy spread",),
    "ketchup": ("bottle of red condiment for fries",),
    "microwave": ("appliance for reheating food",),
    "milk": ("carton of dairy drink",),
    "moka pot": ("stovetop coffee maker",),
    "moka pots": ("stovetop coffee makers",),
    "mug": ("cup with a handle",),
    "orange juice": ("carton of citrus drink",),
    "plate": ("flat dish", "flat piece of dinnerware"),
    "ramekin": ("small fluted baking cup",),
    "salad dressing": ("bottle of sauce for greens",),
    "stove": ("cooking appliance", "burner"),
    "tomato sauce": ("can of red pasta sauce",),
    "wine bottle": ("bottle of fermented grape drink",),
}


def _pick(options: tuple[str, ...], random: np.random.Generator) -> str:
    return options[random.integers(len(options))]


def _substitute(text: str, table: dict[str, tuple[str, ...]], random: np.random.Generator) -> str:
    phrases = "|".join(sorted(table, key=len, reverse=True))
    return re.sub(rf"\b({phrases})\b", lambda found: _pick(table[found[0]], random), text)


def reword(instruction: str, level: int, random: np.random.Generator) -> str:
    """1: a request. 2: other verbs. 3: those, amid small talk. 4: things described, not named. 5: all, as a reason."""
    if level >= 2:
        instruction = _substitute(instruction, SYNONYMS | (DESCRIPTIONS if level >= 4 else {}), random)
    frames = {1: REQUESTS, 3: ASIDES, 5: REASONS}.get(level, ("{}",))
    return _pick(frames, random).format(instruction)
