"""What passes between the data, a host and the method."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import torch
from torch import Tensor


@dataclass(frozen=True)
class Tokens:
    """A batch of sequences, padded to one length."""

    values: Tensor  # (batch, tokens, width); there may be no tokens
    mask: Tensor  # (batch, tokens), false for padding and absent cameras
    # (tokens, width): where each token is. Attention reads it, but chooses tokens by their values alone.
    value_pos_embed: Tensor | None = None

    @classmethod
    def of(cls, values: Tensor) -> "Tokens":
        """Tokens that are all real."""
        return cls(values, values.new_ones(values.shape[:2], dtype=torch.bool))

    @classmethod
    def join(cls, parts: Iterable["Tokens"]) -> "Tokens":
        """The sequences one after another."""
        values, masks = zip(*((part.values, part.mask) for part in parts), strict=True)
        return cls(torch.cat(values, dim=1), torch.cat(masks, dim=1))

    def mean(self) -> Tensor:
        """(batch, width), over the real tokens."""
        mask = self.mask[..., None]
        return (self.values * mask).sum(dim=1) / mask.sum(dim=1).clamp(min=1)


@dataclass(frozen=True)
class Layer:
    """The backbone's tokens at one coupling layer."""

    semantic: Tokens  # language and state
    visual: Tokens


@dataclass(frozen=True)
class Features:
    """What a backbone gives: its tokens at each coupling layer."""

    layers: list[Layer]
    # Rows and columns of each camera's patches, in the order of the visual tokens.
    grids: dict[str, tuple[int, int]] = field(default_factory=dict)
    # The host's own further losses, already weighted: a world model's video loss.
    losses: dict[str, Tensor] = field(default_factory=dict)
    state: Tensor | None = None  # (batch, state size). The policy adds it, for an interface that reads it directly.

    def by_camera(self, values: Tensor) -> dict[str, Tensor]:
        """(batch, visual tokens, ...) as each camera's (batch, rows, columns, ...)."""
        found: dict[str, Tensor] = {}
        parts = values.split([rows * columns for rows, columns in self.grids.values()], dim=1) if self.grids else ()
        for (names, grid), part in zip(self.grids.items(), parts, strict=True):
            # A world model lays its cameras side by side.
            cameras = names.split("+")
            found |= zip(cameras, part.unflatten(1, grid).chunk(len(cameras), dim=2), strict=True)
        return found

    @property
    def batch_size(self) -> int:
        """How many samples."""
        return len(self.layers[0].semantic.values)


@dataclass(frozen=True)
class Observation:
    """All that a host's backbone is given. The goal is not here, so it cannot leak into a prompt."""

    state: Tensor  # (batch, state size), normalised
    instructions: list[str]
    images: dict[str, Tensor] = field(default_factory=dict)  # (batch, 3, height, width), uint8
    # (batch,) for a camera that some samples lack.
    present: dict[str, Tensor] = field(default_factory=dict)
    # In place of `images`: what the host's frame encoder made of them earlier.
    encoded_images: dict[str, Tensor] = field(default_factory=dict)
    # (batch, frames, 3, height, width): only the targets of a world model's own loss.
    future_images: dict[str, Tensor] = field(default_factory=dict)
    future_mask: Tensor | None = None  # (batch, frames), false past the episode's end
    # For a host with a history, the steps just before, oldest first. An episode's first stands in for those before it.
    past_states: Tensor | None = None  # (batch, steps, state size)
    past_images: dict[str, Tensor] = field(default_factory=dict)  # (batch, steps, 3, height, width)

    def states(self) -> Tensor:
        """(batch, steps, state size): the past states that it holds, and then the present one."""
        now = self.state[:, None]
        return now if self.past_states is None else torch.cat([self.past_states, now], dim=1)

    def clip(self, camera: str) -> Tensor:
        """(batch, steps, 3, height, width): the past frames that it holds of one camera, and then the present one."""
        now = self.images[camera][:, None]
        return torch.cat([self.past_images[camera], now], dim=1) if camera in self.past_images else now


@dataclass(frozen=True)
class Batch:
    """Observations, with what the demonstrator then did and where that led."""

    observation: Observation
    actions: Tensor  # (batch, horizon, action size), normalised
    action_mask: Tensor  # (batch, horizon), false past the episode's end
    goal: Tensor  # (batch, goal size): the observed state `horizon` steps later, normalised
    goal_valid: Tensor  # (batch,), false where that is past the episode's end
    pose: Tensor | None = None  # what the goal is now, if that is not the state; only to measure against
    # By camera, (batch, points, 2): places that the first queries should find. The image spans -1 to 1.
    image_points: dict[str, Tensor] = field(default_factory=dict)
    # The actions at the observation's past steps, (batch, steps, action size), and false before the episode's start.
    past_actions: Tensor | None = None
    past_mask: Tensor | None = None

    def targets(self) -> tuple[Tensor, Tensor]:
        """The actions and the mask that a host's loss is given: any past steps', and then the chunk's."""
        if self.past_actions is None or self.past_mask is None:
            return self.actions, self.action_mask
        return torch.cat([self.past_actions, self.actions], dim=1), torch.cat([self.past_mask, self.action_mask], dim=1)
