"""Joins the backbone to the expert at the method's seam."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from robolit.errors import RobolitError
from robolit.hosts.base import HostSpec, Stack, TrainableHost
from robolit.hosts.compact.backbone import Language, Vision
from robolit.hosts.compact.expert import Context, Expert
from robolit.hosts.compact.sizes import SIZES, Options
from robolit.hosts.flow import euler
from robolit.method import Features, Guidance, Layer, Observation, ParameterRoles, Source, Tokens

LOSS_LEVEL_FLOOR = 0.3
NOISE_VECTORS = 512  # drawn at each step, and dealt out to the patches
MIN_ACTION_SPREAD = 0.25  # so that a channel that hardly moves does not take all the weight


def _smooth_places(layers: int, cameras: int, side: int, width: int) -> Tensor:
    """Random waves across each image, so that neighbouring patches are alike."""
    grid = torch.cartesian_prod(*[torch.linspace(-1, 1, side)] * 2)
    waves = grid @ torch.randn(layers, cameras, 2, width) + math.tau * torch.rand(layers, cameras, 1, width)
    return 2.8 * waves.sin()


class CompactHost(TrainableHost):
    sizes = SIZES
    grows = True
    channel_weights: Tensor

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
        self.state_encoder = nn.Sequential(
            nn.Linear(spec.state_size, 2 * width), nn.GELU(), nn.Linear(2 * width, layers * width)
        )
        self.expert = Expert(spec, chosen.action_tokens, layers)
        # DINOv2 does not know which camera a patch is from, and its sense of place fades with depth.
        shape = (layers, len(spec.cameras), self.side**2, width)
        if chosen.grounded:
            self.patch_positions = nn.Parameter(_smooth_places(layers, len(spec.cameras), self.side, width))
            self.sentence_projection = nn.Linear(self.language.width, 2 * width)
            # Strong from the start, or looking is learned later than the episodes are memorised.
            for name, gain in {"sentence_projection": 2, "state_encoder.0": 2, "state_encoder.2": 3}.items():
                self.get_parameter(f"{name}.weight").data *= gain
        else:
            self.patch_positions = nn.Parameter(0.5 * torch.randn(shape))
            self.word_projections = nn.ModuleList(nn.Linear(self.language.width, width) for _ in range(layers))
        self.register_buffer("channel_weights", torch.ones(spec.action_size), persistent=chosen.grounded)

    def fit(self, states: Tensor, actions: Tensor) -> None:
        if self.options.grounded:
            # Else a gripper that is always at one end of its range drowns out where to go.
            spreads = actions.std(dim=0).clamp(min=MIN_ACTION_SPREAD)
            self.channel_weights.copy_(spreads**-2)

    def _semantics(self, observation: Observation) -> list[Tokens]:
        if not self.options.grounded:
            states = self.state_encoder(observation.state)[:, None].chunk(self.coupling_layers, dim=-1)
            words = self._words(observation.instructions)
            return [Tokens.join([part, Tokens.of(state)]) for part, state in zip(words, states, strict=True)]
        distinct = sorted(set(observation.instructions))
        sentences = torch.stack([tokens.mean(dim=(0, 1)) for tokens in self.language(distinct)])
        sentences = self.sentence_projection(functional.layer_norm(sentences, sentences.shape[-1:]))
        rows = [distinct.index(instruction) for instruction in observation.instructions]
        first, activation, last = self.state_encoder
        fused = last(activation(first(observation.state) + sentences[rows]))
        return [Tokens.of(token) for token in fused[:, None].chunk(self.coupling_layers, dim=-1)]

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
        if self.options.grounded:
            return [Tokens(patches, mask, places) for patches, places in zip(layers, positions, strict=True)]
        return [Tokens(patches + places, mask) for patches, places in zip(layers, positions, strict=True)]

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
        contexts = [Context(list(group.values())) for group in groups]
        if not self.options.grounded:
            return contexts
        unseen = [Tokens.join(x for source, x in group.items() if source is not Source.VISUAL) for group in groups]
        return [
            replace(context, summary=reader.summarize(tokens))  # type: ignore[operator]
            for context, reader, tokens in zip(contexts, self.expert.contexts, unseen, strict=True)
        ]

    def action_loss(
        self, conditioning: list[Context], actions: Tensor, mask: Tensor, noise: Tensor | None, time: Tensor | None
    ) -> Tensor:
        grounded, draws = self.options.grounded, self.options.noise_draws
        if noise is None:
            noise = self.draw(len(actions), lambda count: actions.new_empty(count, draws, *self.noise_shape).normal_())
        noise = noise.view(len(actions), -1, *self.noise_shape)
        if time is None:
            # More often noisy than clean, since that is where the observation matters.
            even = self.draw(len(actions), lambda count: actions.new_empty(count, noise.shape[1]).uniform_())
            time = even ** (1 / 3) if grounded else even.sqrt()
        time = time.view(len(actions), -1)
        level, real = time[..., None, None], mask[:, None, :, None]
        clean = actions[:, None] * real
        errors = (self.expert(level * noise + (1 - level) * clean, time, conditioning) - clean).square()
        # The velocity's error is the estimate's over the noise level; the floor keeps its weight finite.
        weights = self.channel_weights if grounded else level.clamp(min=LOSS_LEVEL_FLOOR) ** -2
        return (errors * weights * real).mean() / mask.float().mean()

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
