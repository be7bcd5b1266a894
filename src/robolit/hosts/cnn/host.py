"""Joins the encoders to the expert at the method's seam."""

from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn import functional

from robolit.errors import RobolitError
from robolit.hosts.base import Stack, TrainableHost
from robolit.hosts.cnn.encoders import PretrainedEncoder, SmallEncoder, WordEncoder
from robolit.hosts.cnn.expert import IMAGE_QUERIES, SEMANTIC_TOKENS, Expert
from robolit.hosts.cnn.sizes import SIZES, Config
from robolit.hosts.flow import euler
from robolit.method import Features, Guidance, Layer, Observation, ParameterRoles, Source, Tokens
from robolit.method.spatial_softmax import patch_centres

if TYPE_CHECKING:
    from robolit.policy.config import PolicyConfig

WORD_WIDTH = 128
HUBER_WIDTH = 0.3  # in standard deviations of an action
MIN_ACTION_SPREAD = 0.2  # so that a channel that hardly moves does not take all the weight
PLACE_GAIN = 7.5  # so that what attention reads of a token is mostly where it is
GUIDED_STEPS = 10


class CnnHost(TrainableHost):
    """A convolutional encoder that learns with the policy, and an MLP that regresses the chunk."""

    sizes = SIZES
    grows = bf16_on_cpu = True
    coupling_layers = 1
    options: Config
    action_mean: Tensor
    action_spread: Tensor

    def __init__(self, spec: "PolicyConfig", options: Config, assets: Path | None = None) -> None:
        super().__init__(spec, options, assets)
        self.semantic_width, self.visual_width = spec.interface.width, options.channels
        self.noise_shape = (spec.horizon, spec.action_size)
        self.image_size = (options.image_size, options.image_size)
        self.encoder = (
            PretrainedEncoder(options.backbone, options.channels, assets and assets / "encoder")
            if options.backbone
            else SmallEncoder(options.channels, options.dilations)
        )
        if options.image_size % self.encoder.stride:
            raise RobolitError(f"image_size must be a multiple of the encoder's stride, {self.encoder.stride}.")
        self.side = options.image_size // self.encoder.stride
        self.words = WordEncoder(WORD_WIDTH, spec.instructions)
        self.word_projection = nn.Linear(WORD_WIDTH, self.semantic_width)
        self.state_projection = nn.Linear(spec.state_size, self.semantic_width)
        # Each camera's x, y and a constant, as a token's place.
        self.places = nn.Parameter(PLACE_GAIN * torch.randn(len(spec.cameras), 3, options.channels))
        self._reads_places = spec.recipe.interface == "attention" or Source.VISUAL in spec.recipe.stage2.expert_sees
        self.expert = self._expert(options.hidden, spec.extra_parameters)
        self.register_buffer("action_mean", torch.zeros(spec.action_size))
        self.register_buffer("action_spread", torch.ones(spec.action_size))

    def _expert(self, hidden: int, extra: int) -> Expert:
        """Wider than `hidden` by so much that a recipe without latents gains `extra` parameters."""
        outputs, width = self.spec.horizon * self.spec.action_size, hidden
        inputs = SEMANTIC_TOKENS * self.semantic_width
        inputs += IMAGE_QUERIES * self.visual_width * (Source.VISUAL in self.spec.recipe.stage2.expert_sees)
        while (width - hidden) * (width + hidden + inputs + outputs) < extra:
            width += 1
        return Expert(self.spec.interface, self.visual_width, self.side**2, width, outputs)

    def fit(self, states: Tensor, actions: Tensor) -> None:
        self.action_mean.copy_(actions.mean(dim=0))
        self.action_spread.copy_(actions.std(dim=0).clamp(min=MIN_ACTION_SPREAD))

    def _patches(self, observation: Observation, cameras: list[str]) -> Tokens:
        batch = len(observation.state)
        if not cameras:
            return Tokens.of(observation.state.new_zeros(batch, 0, self.visual_width))
        maps = self.encoder(torch.stack([observation.images[name] for name in cameras], dim=1).flatten(0, 1))
        everywhere = observation.state.new_ones(batch, dtype=torch.bool)
        mask = torch.stack([observation.present.get(name, everywhere) for name in cameras], dim=1)
        places = None
        if self._reads_places:
            centres = functional.pad(patch_centres(self.side, self.side, device=maps.device), (0, 1), value=1)
            places = torch.cat([centres @ self.places[self.spec.cameras.index(name)] for name in cameras])
        patches = maps.permute(0, 2, 3, 1).reshape(batch, -1, self.visual_width)
        return Tokens(patches, mask.repeat_interleave(self.side**2, dim=1), places)

    def encode(self, observation: Observation, with_images: bool) -> Features:
        cameras = [name for name in self.spec.cameras if with_images and name in observation.images]
        words = self.word_projection(self.words(observation.instructions))
        semantic = Tokens.of(torch.stack([2 * words, self.state_projection(observation.state)], dim=1))
        grids = dict.fromkeys(cameras, (self.side, self.side))
        return Features([Layer(semantic, self._patches(observation, cameras))], grids)

    def condition(self, groups: list[dict[Source, Tokens]]) -> dict[Source, Tokens]:
        return groups[0]

    def _chunk(self, conditioning: dict[Source, Tokens]) -> Tensor:
        return self.expert(conditioning).float().unflatten(1, self.noise_shape) * self.action_spread + self.action_mean

    def action_loss(
        self,
        conditioning: dict[Source, Tokens],
        actions: Tensor,
        mask: Tensor,
        noise: Tensor | None,
        time: Tensor | None,
    ) -> Tensor:
        """A Huber loss, in each channel's standard deviations. It has no use for noise."""
        errors = (self._chunk(conditioning) - actions) / self.action_spread * mask[..., None]
        return functional.smooth_l1_loss(errors, torch.zeros_like(errors), beta=HUBER_WIDTH) / mask.float().mean()

    def sample(self, conditioning: dict[Source, Tokens], noise: Tensor, guidance: Guidance | None = None) -> Tensor:
        """One chunk, whatever the noise. Guidance needs steps to act on, so it gets a straight flow to that chunk."""
        chunk = self._chunk(conditioning)
        return euler(lambda noisy, level: (noisy - chunk) / level, chunk, GUIDED_STEPS, guidance) if guidance else chunk

    def parameter_roles(self) -> ParameterRoles:
        encoder = list(self.encoder.parameters())
        pretrained = list(self.encoder.model.parameters()) if isinstance(self.encoder, PretrainedEncoder) else encoder
        return ParameterRoles(backbone=pretrained, vision=[*encoder, self.places], inlets=dict(self.expert.inlets()))

    def stacks(self, with_images: bool) -> list[Stack]:
        return [Stack([self.encoder], len(self.spec.cameras) * self.side**2, coupled=True)] if with_images else []

    def save_assets(self, folder: Path) -> None:
        if isinstance(self.encoder, PretrainedEncoder):
            self.encoder.model.config.save_pretrained(folder / "encoder")
