"""The goal: the observed state `horizon` steps ahead. Stage 1 is told it; Stage 2 must find it."""

import torch
from torch import Tensor, nn

from robolit.method.interface import InterfaceConfig


def goals_ahead(states: Tensor, horizon: int) -> tuple[Tensor, Tensor]:
    """For one episode's states, each step's goal and whether it is valid. Past the end it is the last state."""
    later = torch.arange(len(states), device=states.device) + horizon
    return states[later.clamp(max=len(states) - 1)], later < len(states)


def pose_loss(predicted: Tensor, goal: Tensor, valid: Tensor) -> Tensor:
    """Mean squared error over the valid goals; zero if there is none."""
    errors = (predicted.float() - goal).square().mean(dim=-1)
    return (errors * valid).sum() / valid.sum().clamp(min=1)


def _mlp(inputs: int, width: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, width), nn.GELU(), nn.Linear(width, width), nn.GELU(), nn.Linear(width, outputs)
    )


class GoalEncoder(nn.Module):
    """Turns a normalised goal of `goal_size` numbers into the tokens that Stage 1's expert is told."""

    def __init__(self, config: InterfaceConfig, goal_size: int) -> None:
        super().__init__()
        self.width = config.width
        self.mlp = _mlp(goal_size, config.mlp_width, config.goal_tokens * config.width)

    def forward(self, goal: Tensor) -> Tensor:
        """(batch, goal size) -> (batch, goal tokens, width)."""
        return self.mlp(goal).unflatten(-1, (-1, self.width))


class PoseDecoder(nn.Module):
    """Finds the normalised goal, of `goal_size` numbers, in the latents."""

    def __init__(self, config: InterfaceConfig, goal_size: int) -> None:
        super().__init__()
        self.tokens = config.goal_tokens
        self.norm = nn.LayerNorm(config.width)
        self.mlp = _mlp(config.goal_tokens * config.width, config.mlp_width, goal_size)

    def forward(self, latents: Tensor) -> Tensor:
        """The final latents (batch, latents, width) -> (batch, goal size), from the first few."""
        return self.mlp(self.norm(latents[:, : self.tokens]).flatten(1))
