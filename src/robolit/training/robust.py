"""The recipe `lit-robust`, and the datasets on which it is the default. docs/robust.md describes its parts."""

from contextlib import suppress
from dataclasses import replace

from robolit.data.hand.frame import HandFrame
from robolit.data.hand.wrist_views import WristViews
from robolit.data.samples import Samples
from robolit.errors import RobolitError
from robolit.method import RECIPES, LossTerm, Recipe
from robolit.method.losses import POSE, goal_huber_error, pointing_error

LIT_ROBUST = replace(
    RECIPES["lit"],
    name="lit-robust",
    stage2=replace(
        RECIPES["lit"].stage2, losses=(LossTerm(POSE, goal_huber_error), LossTerm("pointing", pointing_error, 0.1))
    ),
    transforms=(WristViews(), HandFrame()),
    interface="spatial-softmax",
)
# Whoever gives one of these has a design in mind, and gets the host and the recipe that it was documented with.
DESIGN_OPTIONS = {
    *("host", "recipe", "size", "backbone", "host_options", "interface", "show_language", "match_parameters"),
    *("lora_rank", "train_backbone", "preset", "start_from", "from_stage1", "cache", "fsdp"),
}


def usual_host(recipe: Recipe) -> str:
    """The host that a recipe was made for."""
    return "cnn" if recipe.interface == "spatial-softmax" else "compact"


def suits(samples: Samples) -> bool:
    """Whether the robot is of the kind on which `lit-robust` has been measured.

    That is one arm with a wrist camera and a gripper, whose actions are moves of its pose, or its joints' targets.
    """
    with suppress(RobolitError):  # A dry run may lack the videos.
        hand = samples.hand
        return bool(hand and hand.movable and hand.reaching.any() and samples.wrist_cameras)
    return False
