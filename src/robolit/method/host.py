"""The seam that a host offers: backbone features on one side, an expert that takes tokens on the other."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from robolit.method.recipes import Source
from robolit.method.tensors import Features, Observation, Tokens

# Replaces the velocity at each sampling step: (noisy actions, noise level from 1 to 0, the expert) -> velocity.
type Guidance = Callable[[Tensor, float, Callable[[Tensor], Tensor]], Tensor]


@dataclass(frozen=True)
class ParameterRoles:
    """Tells the policy what to freeze. A parameter that is named nowhere here is the expert's."""

    backbone: Sequence[nn.Parameter]
    # Used only with images, in the backbone or outside it.
    vision: Sequence[nn.Parameter] = ()
    # Used only when that source's tokens reach the expert. Sources may share parameters.
    inlets: dict[Source, Sequence[nn.Parameter]] = field(default_factory=dict)
    # Never learn: pretrained parts that stay frozen, or that no coupling layer depends on.
    fixed: Sequence[nn.Parameter] = ()


class Host(nn.Module, ABC):
    """A pretrained backbone, and an action expert that it conditions layer by layer."""

    coupling_layers: int
    semantic_width: int
    visual_width: int
    noise_shape: tuple[int, int]  # of one sample's noise; a host that pads its actions pads this too
    reads_language: bool = True
    # The steps before the present that it sees too. Given fewer, it repeats the first, as at an episode's start.
    history: int = 0
    # While it is given only a part of a batch: that part's first row, and the whole batch's size.
    place_in_batch: tuple[int, int] | None = None
    # For attention maps: which of an expert layer's attentions reads its tokens, which come first among its keys and
    # in the order given; and the sources that it leaves to another.
    context_attention: int = 0
    attended_apart: tuple[Source, ...] = ()

    @abstractmethod
    def encode(self, observation: Observation, with_images: bool) -> Features:
        """The backbone's tokens at each coupling layer. Without images it must not touch them."""

    @abstractmethod
    def condition(self, groups: list[dict[Source, Tokens]]) -> Any:
        """Prepares each coupling layer's tokens for the expert, which must see nothing else.

        The host owns their projections and positions. Goal and latent tokens have the interface's width.
        """

    @abstractmethod
    def action_loss(
        self, conditioning: Any, actions: Tensor, mask: Tensor, noise: Tensor | None, time: Tensor | None
    ) -> Tensor | dict[str, Tensor]:
        """The host's own objective. `time` is the noise level, from 0 to 1. It draws what it is not given.

        The `actions` end with the chunk; before it come those of any past steps. An objective in several parts gives
        them by name, weighted: "action", and others that are means over the samples.
        """

    @abstractmethod
    def sample(self, conditioning: Any, noise: Tensor, guidance: Guidance | None = None) -> Tensor:
        """The host's own sampler: (batch, horizon, action size), normalised."""

    def attention(self, conditioning: Any) -> dict[Source, Tensor] | None:
        """For attention maps, if a host of one coupling layer must work them out: each source's (batch, tokens)."""
        return None

    def counted_by_action_loss(self, mask: Tensor) -> int:
        """What `action_loss` is a mean over. Parts of a batch are weighted by it, so that they add up to the whole."""
        return int(mask.sum())

    def draw(self, count: int, sampler: Callable[[int], Tensor]) -> Tensor:
        """Random numbers for `count` samples: the same for each, however its batch is split among processes."""
        first, whole = self.place_in_batch or (0, count)
        return sampler(whole)[first : first + count]

    @abstractmethod
    def parameter_roles(self) -> ParameterRoles:
        """Which parameters are the backbone's, and which only images or one source use."""

    def shard_units(self) -> list[nn.Module]:
        """Modules that FSDP may wrap one by one. The host reaches their weights only by calling them."""
        return []
