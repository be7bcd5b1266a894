"""Other words for what LIBERO's instructions say. They are model-written."""

from robolit.benchmarks.rewording import Wording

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
WORDING = Wording(SYNONYMS, DESCRIPTIONS)
