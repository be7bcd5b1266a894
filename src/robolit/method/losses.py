"""Loss terms: what a stage minimises besides its host's own objective."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from robolit.method.goal import pose_loss
from robolit.method.tensors import Batch, Features

POSE, POSE_WEIGHT = "pose", 0.3


@dataclass(frozen=True)
class LossInputs:
    """All that one forward pass has made. The true goal is `batch.goal`."""

    batch: Batch
    features: Features
    latents: list[Tensor]  # (batch, latents, width) after each coupling layer; empty in a stage without latents
    decoded_goal: Tensor | None  # (batch, goal size), in a stage that has the pose term


@dataclass(frozen=True)
class LossTerm:
    """One weighted term of a stage's loss.

    Attributes:
        name: The metrics call its value, before the weight, `<name>_loss`.
        function: Gives a scalar that is a mean over the batch's samples.
        weight: Multiplies it.
    """

    name: str
    function: Callable[[LossInputs], Tensor]
    weight: float = 1.0


def goal_error(inputs: LossInputs) -> Tensor:
    """The decoded goal's mean squared error, in normalised units."""
    assert inputs.decoded_goal is not None
    return pose_loss(inputs.decoded_goal, inputs.batch.goal, inputs.batch.goal_valid)


POSE_TERM = LossTerm(POSE, goal_error, POSE_WEIGHT)
