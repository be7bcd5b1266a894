"""Loss terms: what a stage minimises besides its host's own objective."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn import functional

from robolit.method.goal import pose_loss
from robolit.method.spatial_softmax import LOG_FLOOR, SpatialSoftmaxInterface, patch_centres
from robolit.method.tensors import Batch, Features

POSE, POSE_WEIGHT = "pose", 0.3
HUBER_WIDTH = 0.3
POINT_SPREAD = 0.7  # of a point's target heatmap, in patches


@dataclass(frozen=True)
class LossInputs:
    """All that one forward pass has made. The true goal is `batch.goal`."""

    batch: Batch
    features: Features
    latents: list[Tensor]  # (batch, latents, width) after each coupling layer; empty in a stage without latents
    decoded_goal: Tensor | None  # (batch, goal size), in a stage that has the pose term
    interface: nn.Module | None = None  # what made the latents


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


def goal_huber_error(inputs: LossInputs) -> Tensor:
    """The decoded goal's Huber error, which a goal that cannot be seen yet does not dominate."""
    assert inputs.decoded_goal is not None
    errors = functional.smooth_l1_loss(
        inputs.decoded_goal.float(), inputs.batch.goal, beta=HUBER_WIDTH, reduction="none"
    )
    return (errors.mean(dim=-1) * inputs.batch.goal_valid).sum() / inputs.batch.goal_valid.sum().clamp(min=1)


def pointing_error(inputs: LossInputs) -> Tensor:
    """The KL divergence of the first queries' heatmaps from the batch's `image_points`. Those out of view count 0."""
    total = inputs.batch.actions.new_zeros(())
    if not (inputs.batch.image_points and isinstance(inputs.interface, SpatialSoftmaxInterface)):
        return total
    for camera, points in inputs.batch.image_points.items():
        scores = inputs.interface.scores(inputs.features, camera)[:, : points.shape[1]]
        patches = (points[:, :, None] - patch_centres(*scores.shape[2:], device=points.device)) * scores.shape[3] / 2
        target = (-0.5 * (patches / POINT_SPREAD).square().sum(dim=-1)).log_softmax(dim=-1).clamp(min=LOG_FLOOR)
        errors = (target.exp() * (target - scores.flatten(2).log_softmax(dim=-1))).sum(dim=-1)
        total = total + (errors * (points.abs().amax(dim=-1) < 1)).mean()
    return total


POSE_TERM = LossTerm(POSE, goal_error, POSE_WEIGHT)
