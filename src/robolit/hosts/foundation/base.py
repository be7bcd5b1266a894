"""What the five adapters share: flow matching in the host's own units, and a cache of keys and values at the seam."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import MethodType
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from robolit.errors import RobolitError
from robolit.hosts.base import TrainableHost
from robolit.hosts.flow import euler
from robolit.hosts.weights import weightless
from robolit.method import Guidance, KeyValueProjection, Source, Tokens

if TYPE_CHECKING:
    from robolit.policy.config import PolicyConfig

MIN_SPREAD = 0.05  # of a channel that is rescaled; its percentiles are 2 apart
AT_FULL_SIZE: dict[str, Any] = {"precision": "auto", "cache_gb": 100}
# What the authors' recipes share. In a preset that has `stage1_steps`, `steps` is Stage 2's alone.
PAPER: dict[str, Any] = {"steps": 30_000, "stage1_steps": 10_000, "lr": 1e-4, "train_backbone": True, "held_out": 0.0}
PAPER |= {"gradient_checkpointing": True, "fsdp": True, "save_every": 5000, "cache_gb": 150.0}


@dataclass(frozen=True)
class CachedTokens(Tokens):
    """The backbone's tokens, with the keys and values that its layer made of them: (batch, tokens, cache width)."""

    cache: tuple[Tensor, ...] = ()

    def part(self, chosen: slice) -> "CachedTokens":
        """A run of the tokens, with their keys and values."""
        return CachedTokens(self.values[:, chosen], self.mask[:, chosen], cache=tuple(x[:, chosen] for x in self.cache))


def parameters_of(*modules: nn.Module | None) -> list[nn.Parameter]:
    """Those of all of the modules that are not None."""
    return [parameter for module in modules if module is not None for parameter in module.parameters()]


def without(parameters: Iterable[nn.Parameter], left_out: Iterable[nn.Parameter]) -> list[nn.Parameter]:
    """The parameters that are not among `left_out`, in their order."""
    excluded = set(left_out)
    return [parameter for parameter in parameters if parameter not in excluded]


def route(module: nn.Module, forward: Callable[..., Any]) -> None:
    """Makes calling this one module run `forward(module, ...)`. FSDP and checkpointing cover only what is a call."""
    module.forward = MethodType(forward, module)


class Rescaling(nn.Module):
    """From the policy's percentile range to the units in which a host was designed to work."""

    offset: Tensor
    scale: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("offset", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))

    def fit(self, values: Tensor, kind: str) -> None:
        """To normalised (frames, channels) values, by their "percentiles", "deviations" or "extremes"."""
        low, high = values.aminmax(dim=0)
        if kind != "percentiles":
            self.offset.copy_(values.mean(dim=0) if kind == "deviations" else (high + low) / 2)
            self.scale.copy_((values.std(dim=0) if kind == "deviations" else (high - low) / 2).clamp(min=MIN_SPREAD))

    def forward(self, values: Tensor) -> Tensor:
        """(..., channels) from the policy's units to the host's."""
        return (values - self.offset) / self.scale

    def undo(self, values: Tensor) -> Tensor:
        """(..., channels) from the host's units to the policy's."""
        return values * self.scale + self.offset


class FoundationHost(TrainableHost):
    """A pretrained model whose expert reads keys and values. A subclass gives the backbone and `velocity`."""

    normalization: ClassVar[Literal["percentiles", "deviations", "extremes"]] = "percentiles"
    padded_size: ClassVar[int | None] = None  # of actions, where the expert's width is the same for every robot
    shift = 1.0
    noise_draws = 1

    def __init__(self, spec: "PolicyConfig", options: Any, assets: Path | None = None) -> None:
        super().__init__(spec, options, assets)
        if self.padded_size and max(spec.action_size, spec.state_size) > self.padded_size:
            raise RobolitError(
                f"This host takes states and actions of up to {self.padded_size} numbers, "
                f"and these have {spec.state_size} and {spec.action_size}."
            )
        # Otherwise a checkpoint's weights will follow, or none are wanted.
        self.pretrained = assets is None and not weightless()
        self.noise_shape = (spec.horizon, self.padded_size or spec.action_size)
        self.state_units, self.action_units = Rescaling(spec.state_size), Rescaling(spec.action_size)

    def fit(self, states: Tensor, actions: Tensor) -> None:
        self.state_units.fit(states, self.normalization)
        self.action_units.fit(actions, self.normalization)

    def add_inlets(self, cache_width: int) -> None:
        """Makes the projections from goal and latent tokens to keys and values of `cache_width`."""
        projections: dict[str, nn.Module] = {
            source: KeyValueProjection(self.spec.interface, self.coupling_layers, cache_width)
            for source in (Source.GOAL, Source.LATENTS)
        }
        self.inlets = nn.ModuleDict(projections)

    def inlet_roles(self) -> dict[Source, Any]:
        """Those projections' parameters, for `ParameterRoles.inlets`."""
        return {Source(source): parameters_of(inlet) for source, inlet in self.inlets.items()}

    def cache_of(
        self, group: Mapping[Any, Tokens], layer: int, place: Callable[[Tensor, Tensor], Tensor] | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """A layer's keys, values and mask. `place(keys, earlier masks)` gives goal and latent keys their positions."""
        mask = next(iter(group.values())).mask[:, :0]
        pairs = []
        for source, tokens in group.items():
            if isinstance(tokens, CachedTokens):
                pairs.append(tokens.cache)
            else:
                keys, values = self.inlets[source](tokens.values, layer)
                pairs.append((place(keys, mask) if place else keys, values))
            mask = torch.cat([mask, tokens.mask], dim=1)
        keys, values = (torch.cat(parts, dim=1) for parts in zip(*pairs, strict=True))
        return keys, values, mask

    @abstractmethod
    def velocity(self, conditioning: Any, noisy: Tensor, level: Tensor) -> Tensor:
        """From the actions towards the noise, at noise levels (batch,)."""

    def draw_levels(self, count: int) -> Tensor:
        """More often noisy than clean."""
        return 0.001 + 0.999 * torch.distributions.Beta(1.5, 1.0).sample((count,))

    def reduce(self, errors: Tensor, mask: Tensor, level: Tensor) -> Tensor:
        """`errors` is (batch, horizon), squared and averaged over the robot's channels."""
        return (errors * mask).sum() / mask.sum()

    def action_loss(
        self, conditioning: Any, actions: Tensor, mask: Tensor, noise: Tensor | None, time: Tensor | None
    ) -> Tensor:
        count, size, draws = len(actions), actions.shape[-1], self.noise_draws if noise is None else 1
        if noise is None:
            noise = self.draw(count, lambda whole: actions.new_empty(whole, draws, *self.noise_shape).normal_())
        if time is None:
            time = self.draw(count, lambda whole: self.draw_levels(whole * draws).view(whole, draws)).to(actions.device)
        noise, level = noise.reshape(-1, *self.noise_shape), time.flatten()
        # As LeRobot's datasets pad: past an episode's end its last action stays.
        steps = (mask.cumsum(dim=1) - 1)[..., None]
        clean = functional.pad(self.action_units(actions.take_along_dim(steps, dim=1)), (0, noise.shape[-1] - size))
        clean, mask = clean.repeat_interleave(draws, dim=0), mask.repeat_interleave(draws, dim=0)
        velocity = self.velocity(conditioning, torch.lerp(clean, noise, level[:, None, None]), level).float()
        return self.reduce((velocity - (noise - clean))[..., :size].square().mean(dim=-1), mask, level)

    def sample(self, conditioning: Any, noise: Tensor, guidance: Guidance | None = None) -> Tensor:
        def velocity(noisy: Tensor, level: float) -> Tensor:
            return self.velocity(conditioning, noisy, noisy.new_full((len(noisy),), level)).float()

        translated = guidance and self._in_our_units(guidance)
        actions = euler(velocity, noise, self.options.sampling_steps, translated, self.shift)
        return self.action_units.undo(actions[..., : self.spec.action_size])

    def _in_our_units(self, guidance: Guidance) -> Guidance:
        """Guidance knows only the policy's units, and nothing of padding."""
        units, size = self.action_units, self.spec.action_size

        def translated(noisy: Tensor, level: float, expert: Callable[[Tensor], Tensor]) -> Tensor:
            padding_velocity = torch.zeros_like(noisy[..., size:])

            def outer_expert(outer: Tensor) -> Tensor:
                velocity = expert(torch.cat([units(outer), noisy[..., size:]], dim=-1))
                padding_velocity.copy_(velocity[..., size:].detach())
                return velocity[..., :size] * units.scale

            guided = guidance(units.undo(noisy[..., :size]), level, outer_expert)
            return torch.cat([guided / units.scale, padding_velocity], dim=-1)

        return translated
