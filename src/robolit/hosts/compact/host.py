"""Joins the backbone to the expert at the method's seam."""

from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from robolit.errors import RobolitError
from robolit.hosts.base import HostSpec, Size, TrainableHost
from robolit.hosts.compact.backbone import TINY, Language, Vision
from robolit.hosts.compact.expert import Context, Expert
from robolit.method import Features, Guidance, InterfaceConfig, Layer, Observation, ParameterRoles, Source, Tokens

LOSS_LEVEL_FLOOR = 0.3


@dataclass(frozen=True)
class Options:
    vision_model: str = "facebook/dinov2-small"
    language_model: str = "sentence-transformers/all-MiniLM-L6-v2"
    # The encoders' layers that feed each coupling layer.
    vision_taps: tuple[int, ...] = (3, 6, 9)
    language_taps: tuple[int, ...] = (2, 4, 6)
    image_size: int = 98
    action_tokens: int = 5
    noise_draws: int = 2  # for each training sample: the expert costs less than the images that it reads
    sampling_steps: int = 5

    def __post_init__(self) -> None:
        taps = [*self.vision_taps, *self.language_taps]
        if not 0 < len(self.vision_taps) == len(self.language_taps) or any(type(t) is not int or t < 1 for t in taps):
            raise RobolitError(
                "vision_taps and language_taps must each name a layer, from 1, for every coupling layer."
            )
        for name in ("image_size", "action_tokens", "noise_draws", "sampling_steps"):
            if getattr(self, name) < 1:
                raise RobolitError(f"The host option {name} must be at least 1.")


class CompactHost(TrainableHost):
    sizes: ClassVar[dict[str, Size]] = {
        "full": Size(
            asdict(Options()),
            InterfaceConfig(latents=8, width=128, heads=4, groups=3, goal_tokens=4, mlp_width=256),
            steps=10_000,
            batch_size=64,
            lr=1e-3,
            weight_decay=0.05,
        ),
        "tiny": Size(
            asdict(Options(TINY, TINY, vision_taps=(1, 2), language_taps=(1, 2), image_size=28)),
            InterfaceConfig(latents=6, width=32, heads=2, groups=2, goal_tokens=2, mlp_width=32),
            steps=200,
            batch_size=16,
            lr=3e-3,
        ),
    }

    def __init__(self, spec: HostSpec, options: dict[str, Any], assets: Path | None = None) -> None:
        super().__init__(spec, options, assets)
        self.options = chosen = Options(**options)
        self.coupling_layers = layers = len(chosen.vision_taps)
        self.semantic_width = self.visual_width = width = spec.interface.width
        self.noise_shape = (spec.horizon, spec.action_size)
        self.image_size = (chosen.image_size, chosen.image_size)

        self.vision = Vision(chosen.vision_model, chosen.vision_taps, width, assets and assets / "vision")
        self.language = Language(chosen.language_model, chosen.language_taps, assets and assets / "language")
        if chosen.image_size % self.vision.patch_size:
            raise RobolitError(f"image_size must be a multiple of the patch size, {self.vision.patch_size}.")
        self.side = chosen.image_size // self.vision.patch_size
        # DINOv2 does not know which camera a patch is from, and its sense of place fades with depth.
        self.patch_positions = nn.Parameter(0.5 * torch.randn(layers, len(spec.cameras), self.side**2, width))
        self.word_projections = nn.ModuleList(nn.Linear(self.language.width, width) for _ in range(layers))
        self.state_encoder = nn.Sequential(
            nn.Linear(spec.state_size, 2 * width), nn.GELU(), nn.Linear(2 * width, layers * width)
        )
        self.expert = Expert(spec.action_size, spec.horizon, chosen.action_tokens, layers, width, spec.interface.heads)

    def _words(self, instructions: list[str]) -> list[Tokens]:
        row_of = {instruction: row for row, instruction in enumerate(sorted(set(instructions)))}
        encoded = self.language(list(row_of))
        device = encoded[0].device
        rows = torch.tensor([row_of[instruction] for instruction in instructions], device=device)
        lengths = torch.tensor([len(tokens) for tokens in encoded], device=device)
        padded = pad_sequence(encoded, batch_first=True)
        mask = torch.arange(padded.shape[1], device=device) < lengths[rows, None]
        return [
            Tokens(project(padded[:, :, layer]).index_select(0, rows), mask)
            for layer, project in enumerate(self.word_projections)
        ]

    def _patches(self, observation: Observation, cameras: list[str]) -> list[Tokens]:
        batch = len(observation.state)
        if not cameras:
            return [Tokens.of(observation.state.new_zeros(batch, 0, self.visual_width))] * self.coupling_layers
        encoded = observation.encoded_images or {name: self.vision(observation.images[name]) for name in cameras}
        everywhere = observation.state.new_ones(batch, dtype=torch.bool)
        mask = torch.stack([observation.present.get(name, everywhere) for name in cameras], dim=1)
        mask = mask.repeat_interleave(self.side**2, dim=1)
        positions = torch.cat([self.patch_positions[:, self.spec.cameras.index(name)] for name in cameras], dim=1)
        return [
            Tokens(torch.cat([encoded[name][:, layer] for name in cameras], dim=1) + positions[layer], mask)
            for layer in range(self.coupling_layers)
        ]

    def encode(self, observation: Observation, with_images: bool) -> Features:
        given = (observation.encoded_images or observation.images) if with_images else {}
        cameras = [name for name in self.spec.cameras if name in given]
        states = self.state_encoder(observation.state)[:, None].chunk(self.coupling_layers, dim=-1)
        streams = zip(self._words(observation.instructions), states, self._patches(observation, cameras), strict=True)
        layers = [Layer(Tokens.join([words, Tokens.of(state)]), patches) for words, state, patches in streams]
        return Features(layers, dict.fromkeys(cameras, (self.side, self.side)))

    def condition(self, groups: list[dict[Source, Tokens]]) -> list[Context]:
        return [
            project(Tokens.join(group.values())) for project, group in zip(self.expert.contexts, groups, strict=True)
        ]

    def action_loss(
        self, conditioning: list[Context], actions: Tensor, mask: Tensor, noise: Tensor | None, time: Tensor | None
    ) -> Tensor:
        draws = (len(actions), self.options.noise_draws)
        noise = actions.new_empty(*draws, *self.noise_shape).normal_() if noise is None else noise[:, None]
        # More often noisy than clean, since that is where the observation matters.
        time = actions.new_empty(noise.shape[:2]).uniform_().sqrt() if time is None else time[:, None]
        level, real = time[..., None, None], mask[:, None, :, None]
        clean = actions[:, None] * real
        estimate = self.expert(level * noise + (1 - level) * clean, time, conditioning)
        # The velocity's error is the estimate's over the noise level; the floor keeps its weight finite.
        errors = ((estimate - clean) / level.clamp(min=LOSS_LEVEL_FLOOR)).square()
        return (errors * real).mean() / mask.float().mean()

    def sample(self, conditioning: list[Context], noise: Tensor, guidance: Guidance | None = None) -> Tensor:
        def velocity(noisy: Tensor, level: float) -> Tensor:
            estimate = self.expert(noisy[:, None], noisy.new_full((len(noisy), 1), level), conditioning)
            return (noisy - estimate[:, 0]) / level

        actions, steps = noise, self.options.sampling_steps
        for level in (1 - step / steps for step in range(steps)):
            expert = partial(velocity, level=level)
            actions = actions - (guidance(actions, level, expert) if guidance else expert(actions)) / steps
        return actions

    def parameter_roles(self) -> ParameterRoles:
        return ParameterRoles(
            backbone=[*self.vision.parameters(), *self.language.parameters()],
            vision=[*self.vision.parameters(), self.patch_positions],
            fixed=self.vision.unused_parameters(),
        )

    def shard_units(self) -> list[nn.Module]:
        return [*self.vision.model.encoder.layer, *self.expert.layers]

    def frame_encoder(self) -> Vision:
        return self.vision

    def save_assets(self, folder: Path) -> None:
        self.vision.save(folder / "vision")
        self.language.save(folder / "language")
