"""What compact's two designs share: the encoders, the expert, flow matching and the seam."""

from abc import abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn import functional

from robolit.errors import RobolitError
from robolit.hosts.base import Stack, TrainableHost
from robolit.hosts.compact.backbone import Language, Vision
from robolit.hosts.compact.expert import Context, Expert
from robolit.hosts.compact.sizes import SIZES, Config
from robolit.hosts.flow import euler
from robolit.method import Features, Guidance, Layer, Observation, ParameterRoles, Source, Tokens

if TYPE_CHECKING:
    from robolit.policy.config import PolicyConfig

NOISE_VECTORS = 512  # drawn at each step, and dealt out to the patches


class CompactBase(TrainableHost):
    """DINOv2-small and MiniLM, coupled layer by layer to an expert that predicts the clean chunk."""

    sizes = SIZES
    grows = True
    # (layers, cameras, patches, width). DINOv2 does not know a patch's camera, and its sense of place fades with depth.
    patch_positions: nn.Parameter

    def __init__(self, spec: "PolicyConfig", options: Config, assets: Path | None = None) -> None:
        super().__init__(spec, options, assets)
        self.coupling_layers = layers = len(options.vision_taps)
        self.semantic_width = self.visual_width = width = spec.interface.width
        self.noise_shape = (spec.horizon, spec.action_size)
        self.image_size = (options.image_size, options.image_size)

        self.vision = Vision(options.vision_model, options.vision_taps, width, assets and assets / "vision")
        self.language = Language(options.language_model, options.language_taps, assets and assets / "language")
        if options.image_size % self.vision.patch_size:
            raise RobolitError(f"image_size must be a multiple of the patch size, {self.vision.patch_size}.")
        self.side = options.image_size // self.vision.patch_size
        self.state_encoder = nn.Sequential(
            nn.Linear(spec.state_size, 2 * width), nn.GELU(), nn.Linear(2 * width, layers * width)
        )
        self.expert = Expert(spec, options.action_tokens, layers)

    @abstractmethod
    def _semantics(self, observation: Observation) -> list[Tokens]:
        """The language and state tokens of each coupling layer."""

    @abstractmethod
    def _placed(self, patches: Tensor, mask: Tensor, positions: Tensor) -> Tokens:
        """One layer's patches, told where they are."""

    @abstractmethod
    def _noise_level(self, even: Tensor) -> Tensor:
        """From even draws. It is more often noisy than clean, since that is where the observation matters."""

    @abstractmethod
    def _loss_weights(self, level: Tensor) -> Tensor: ...

    def _patches(self, observation: Observation, cameras: list[str]) -> list[Tokens]:
        batch = len(observation.state)
        if not cameras:
            return [Tokens.of(observation.state.new_zeros(batch, 0, self.visual_width))] * self.coupling_layers
        if not (encoded := observation.encoded_images):
            together = self.vision(torch.cat([observation.images[name] for name in cameras]))
            encoded = dict(zip(cameras, together.split(batch), strict=True))
        everywhere = observation.state.new_ones(batch, dtype=torch.bool)
        mask = torch.stack([observation.present.get(name, everywhere) for name in cameras], dim=1)
        mask = mask.repeat_interleave(self.side**2, dim=1)
        positions = torch.cat([self.patch_positions[:, self.spec.cameras.index(name)] for name in cameras], dim=1)
        layers = [torch.cat([encoded[name][:, layer] for name in cameras], dim=1) for layer in range(len(positions))]
        if self.training and self.options.patch_noise:
            layers = [patches.add_(self._noise_like(patches)) for patches in layers]
        return [self._placed(patches, mask, places) for patches, places in zip(layers, positions, strict=True)]

    def _noise_like(self, patches: Tensor) -> Tensor:
        """Drawing every number afresh would take a third of a step."""
        vectors = patches.new_empty(NOISE_VECTORS, patches.shape[-1]).normal_(std=self.options.patch_noise)
        dealt = self.draw(len(patches), lambda count: torch.randint(NOISE_VECTORS, (count, patches.shape[1])))
        return functional.embedding(dealt.to(patches.device), vectors)

    def encode(self, observation: Observation, with_images: bool) -> Features:
        given = (observation.encoded_images or observation.images) if with_images else {}
        cameras = [name for name in self.spec.cameras if name in given]
        streams = zip(self._semantics(observation), self._patches(observation, cameras), strict=True)
        return Features([Layer(*pair) for pair in streams], dict.fromkeys(cameras, (self.side, self.side)))

    def condition(self, groups: list[dict[Source, Tokens]]) -> list[Context]:
        return [Context(list(group.values())) for group in groups]

    def action_loss(
        self, conditioning: list[Context], actions: Tensor, mask: Tensor, noise: Tensor | None, time: Tensor | None
    ) -> Tensor:
        draws = self.options.noise_draws
        if noise is None:
            noise = self.draw(len(actions), lambda count: actions.new_empty(count, draws, *self.noise_shape).normal_())
        noise = noise.view(len(actions), -1, *self.noise_shape)
        if time is None:
            even = self.draw(len(actions), lambda count: actions.new_empty(count, noise.shape[1]).uniform_())
            time = self._noise_level(even)
        time = time.view(len(actions), -1)
        level, real = time[..., None, None], mask[:, None, :, None]
        clean = actions[:, None] * real
        errors = (self.expert(level * noise + (1 - level) * clean, time, conditioning) - clean).square()
        return (errors * self._loss_weights(level) * real).mean() / mask.float().mean()

    def sample(self, conditioning: list[Context], noise: Tensor, guidance: Guidance | None = None) -> Tensor:
        def velocity(noisy: Tensor, level: float) -> Tensor:
            estimate = self.expert(noisy[:, None], noisy.new_full((len(noisy), 1), level), conditioning)
            return (noisy - estimate[:, 0]) / level

        return euler(velocity, self.options.sampling_noise * noise, self.options.sampling_steps, guidance)

    def parameter_roles(self) -> ParameterRoles:
        return ParameterRoles(
            backbone=[*self.vision.parameters(), *self.language.parameters()],
            vision=[*self.vision.parameters(), self.patch_positions],
            fixed=self.vision.unused_parameters(),
        )

    def stacks(self, with_images: bool) -> list[Stack]:
        patches = with_images * len(self.spec.cameras) * self.side**2
        actions = len(self.expert.positions) * self.options.noise_draws
        return [Stack(self.vision.model.encoder.layer, patches, coupled=True), Stack(self.expert.layers, actions)]

    def frame_encoder(self) -> Vision:
        return self.vision

    def save_assets(self, folder: Path) -> None:
        self.vision.save(folder / "vision")
        self.language.save(folder / "language")
