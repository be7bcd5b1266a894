"""LeRobot's Diffusion Policy: a U-Net over the chunk, conditioned on one vector for the last few frames."""

import zlib
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import torch
from lerobot.policies.diffusion import modeling_diffusion as upstream
from torch import Tensor, nn
from torch.nn import functional

from robolit.config import Count, Positive
from robolit.hosts.base import Size, Stack
from robolit.hosts.foundation.base import parameters_of
from robolit.hosts.visuomotor import base
from robolit.hosts.weights import weightless
from robolit.method import Guidance, ParameterRoles, Source, Tokens

if TYPE_CHECKING:
    from robolit.policy.config import PolicyConfig


@dataclass(frozen=True)
class Config(base.VisionConfig):
    """The `diffusion` host's options. Those that it adds to `VisionConfig` are LeRobot's `DiffusionConfig`'s."""

    n_obs_steps: Count = 2
    resize_shape: tuple[Count, Count] | None = None
    crop_ratio: Positive = 1.0
    crop_shape: tuple[Count, Count] | None = None
    crop_is_random: bool = True
    use_group_norm: bool = False
    spatial_softmax_num_keypoints: Count = 32
    use_separate_rgb_encoder_per_camera: bool = True
    down_dims: tuple[Count, ...] = (512, 1024, 2048)
    kernel_size: Count = 5
    n_groups: Count = 8
    diffusion_step_embed_dim: Count = 128
    use_film_scale_modulation: bool = True
    noise_scheduler_type: Literal["DDPM", "DDIM"] = "DDPM"
    num_train_timesteps: Count = 100
    beta_schedule: Literal["linear", "scaled_linear", "squaredcos_cap_v2", "sigmoid"] = "squaredcos_cap_v2"
    beta_start: Positive = 0.0001
    beta_end: Positive = 0.02
    prediction_type: Literal["epsilon", "sample"] = "epsilon"
    clip_sample: bool = True
    clip_sample_range: Positive = 1.0
    num_inference_steps: Count | None = None
    do_mask_loss_for_padding: bool = False

    def __post_init__(self) -> None:
        if self.use_group_norm and self.backbone:
            raise ValueError('A pretrained ResNet needs its batch norms. With use_group_norm, set "backbone": null.')
        if not self.down_dims or not self.kernel_size % 2:
            raise ValueError("down_dims needs at least one width, and kernel_size must be odd.")
        if (self.num_inference_steps or 0) > self.num_train_timesteps:
            raise ValueError(f"num_inference_steps may be at most num_train_timesteps, {self.num_train_timesteps}.")


_TINY = Config(
    **base.TINY_RESNET,
    use_group_norm=True,
    spatial_softmax_num_keypoints=4,
    use_separate_rgb_encoder_per_camera=False,
    down_dims=(16,),
    kernel_size=3,
    n_groups=2,
    diffusion_step_embed_dim=8,
    num_inference_steps=2,
)


def seed_of(noise: Tensor) -> int:
    """Seeds what DDPM adds at each step from one sample's first `noise`, so that it alone decides the actions."""
    return zlib.crc32(noise.float().cpu().numpy().tobytes())


@dataclass(frozen=True)
class Conditioning:
    """The U-Net's (batch, width) vector, and the tokens that it was made from."""

    vector: Tensor
    tokens: dict[Source, Tokens]


class DiffusionHost(base.VisuomotorHost):
    """Denoises a run of actions that starts at the history's first frame. The chunk is its part from the present on."""

    policy_type, prefix, normalization = "diffusion", "diffusion.", "extremes"
    sizes = {
        # With the step before the present, that is LeRobot's 64 actions, of which it executes 32.
        "full": Size(Config(), base.INTERFACE, horizon=63, backbone_lr=1e-4, weight_decay=1e-6, **base.AT_FULL_SIZE),
        "tiny": Size(_TINY, base.TINY_INTERFACE, **base.AT_TINY_SIZE),
    }
    options: Config
    model: Any

    def __init__(self, spec: "PolicyConfig", options: Config, assets: Path | None = None) -> None:
        super().__init__(spec, options, assets)
        self.history, multiple = options.n_obs_steps - 1, 2 ** len(options.down_dims)
        self.noise_shape = (-(-(self.history + spec.horizon) // multiple) * multiple, spec.action_size)
        self.chunk = slice(self.history, self.history + spec.horizon)
        config = upstream.DiffusionConfig(horizon=self.noise_shape[0], **self.upstream_options())
        config.validate_features()
        with torch.device("meta") if weightless() else nullcontext():  # It runs its ResNets to find their sizes.
            self.model = upstream.DiffusionModel(config)
        self.step_width = spec.state_size + len(self.cameras) * self._encoders()[0].feature_dim
        # The goal's tokens and the first latents, from which the goal is decoded, come in the same way.
        self.inlet = nn.Linear(spec.interface.latents * spec.interface.width, options.n_obs_steps * self.step_width)
        self.finish(self._encoders()[0].pool.nets.in_channels)

    @classmethod
    def horizon_of(cls, config: dict[str, Any]) -> int:
        return config["horizon"] - config["n_obs_steps"] + 1

    def _encoders(self) -> list[Any]:
        found = self.model.rgb_encoder
        return list(found) if self.options.use_separate_rgb_encoder_per_camera else [found]

    def _by_encoder(self, values: Tensor) -> list[tuple[Any, Tensor]]:
        """Each encoder, with the (frames, ...) that are its own of (cameras, frames, ...)."""
        encoders = self._encoders()
        return list(zip(encoders, values.flatten(0, 1).chunk(len(encoders)), strict=True))

    def resnets(self) -> list[nn.Module]:
        return [encoder.backbone for encoder in self._encoders()]

    def feature_maps(self, images: Tensor) -> Tensor:
        maps = []
        for encoder, frames in self._by_encoder(images):
            frames = encoder.resize(frames) if encoder.resize else frames
            if encoder.do_crop:
                frames = (encoder.maybe_random_crop if self.training else encoder.center_crop)(frames)
            maps.append(encoder.backbone(frames))
        return torch.cat(maps).unflatten(0, images.shape[:2])

    def _frame_maps(self, patches: Tokens) -> Tensor:
        """(cameras, batch * frames, channels, rows, columns)."""
        assert isinstance(patches, base.Patches)
        return patches.maps().unflatten(2, (self.options.n_obs_steps, -1)).transpose(0, 1).flatten(1, 2)

    def _keypoints(self, patches: Tokens) -> Tensor:
        """(batch, frames, cameras * features). An absent camera gives zeros."""
        owned = self._by_encoder(self._frame_maps(patches))
        found = torch.cat([encoder.out(encoder.pool(maps).flatten(1)).relu() for encoder, maps in owned])
        found = found.unflatten(0, (len(self.cameras), len(patches.mask), -1)).movedim(0, 2)
        return (found * patches.mask.unflatten(1, (1, len(self.cameras), -1))[..., :1]).flatten(2)

    def _entering(self, source: Source, tokens: Tokens) -> Tensor:
        """What one source adds to the U-Net's vector. The states and the keypoints have upstream's places in it."""
        if source is Source.SEMANTIC:
            return functional.pad(self.states(tokens), (0, self.step_width - self.spec.state_size)).flatten(1)
        if source is Source.VISUAL:
            return functional.pad(self._keypoints(tokens), (self.spec.state_size, 0)).flatten(1)
        normed = functional.layer_norm(tokens.values, tokens.values.shape[-1:]).flatten(1)
        return self.inlet(functional.pad(normed, (0, self.inlet.in_features - normed.shape[1])))

    def condition(self, groups: list[dict[Source, Tokens]]) -> Conditioning:
        return Conditioning(
            torch.stack([self._entering(*item).float() for item in groups[0].items()]).sum(0), groups[0]
        )

    def _spanned(self, mask: Tensor) -> tuple[Tensor, Tensor]:
        """For each step that the U-Net spans, which of the given ones it holds, and whether the loss counts it."""
        first = mask.shape[1] - self.chunk.stop  # Below zero where the history's actions are not given.
        steps = (first + torch.arange(self.noise_shape[0], device=mask.device)).clamp(0, mask.shape[1] - 1)
        real = mask[:, steps]
        # As LeRobot's datasets pad: past an episode's end its last action stays.
        last = (real * steps).amax(dim=1, keepdim=True)
        return steps.minimum(last), real | (not self.options.do_mask_loss_for_padding)

    def counted_by_action_loss(self, mask: Tensor) -> int:
        return int(self._spanned(mask)[1].sum())

    def action_loss(
        self, conditioning: Conditioning, actions: Tensor, mask: Tensor, noise: Tensor | None, time: Tensor | None
    ) -> Tensor:
        (steps, counted), count, levels = self._spanned(mask), len(actions), self.options.num_train_timesteps
        clean = self.action_units(actions.take_along_dim(steps[..., None], dim=1))
        if noise is None:
            noise = self.draw(count, lambda whole: clean.new_empty(whole, *self.noise_shape).normal_())
        if time is None:
            timesteps = self.draw(count, lambda whole: torch.randint(levels, (whole,), device=clean.device))
        else:
            timesteps = (time * (levels - 1)).round().long()
        noisy = self.model.noise_scheduler.add_noise(clean, noise, timesteps)
        predicted = self.model.unet(noisy, timesteps, global_cond=conditioning.vector).float()
        errors = (predicted - (noise if self.options.prediction_type == "epsilon" else clean)).square().mean(dim=-1)
        return (errors * counted).sum() / counted.sum()

    def sample(self, conditioning: Conditioning, noise: Tensor, guidance: Guidance | None = None) -> Tensor:
        scheduler, noisy = self.model.noise_scheduler, noise
        generators = [torch.Generator().manual_seed(seed_of(own)) for own in noise]
        scheduler.set_timesteps(self.model.num_inference_steps)
        for timestep in scheduler.timesteps.tolist():
            arguments = (conditioning.vector, noisy, timestep)
            predicted = self._guided(guidance, *arguments) if guidance else self._predict(*arguments)
            noisy = scheduler.step(predicted, timestep, noisy, generator=generators).prev_sample
        return self.action_units.undo(noisy[:, self.chunk])

    def _predict(self, vector: Tensor, noisy: Tensor, timestep: int) -> Tensor:
        return self.model.unet(noisy, torch.full((len(noisy),), timestep, device=noisy.device), vector).float()

    def _guided(self, guidance: Guidance, vector: Tensor, noisy: Tensor, timestep: int) -> Tensor:
        """What `_predict` gives, under guidance, which knows only a flow over the chunk in the policy's units.

        A diffusion's `signal * clean + spread * noise` is a point of that flow, but for its length.
        """
        options, units, chunk = self.options, self.action_units, self.chunk
        kept = float(self.model.noise_scheduler.alphas_cumprod[timestep])
        signal, spread = kept**0.5, (1 - kept) ** 0.5
        length, level = signal + spread, spread / (signal + spread)
        finds_noise, limit = options.prediction_type == "epsilon", options.clip_sample_range
        latest: list[Tensor] = []

        def expert(point: Tensor) -> Tensor:
            whole = noisy.slice_scatter(length * units(point), 1, chunk.start, chunk.stop)
            predicted = self._predict(vector, whole, timestep)
            latest.append(predicted.detach())
            clean = ((whole - spread * predicted) / signal if finds_noise else predicted)[:, chunk]
            return (point - units.undo(clean.clamp(-limit, limit) if options.clip_sample else clean)) / level

        point = units.undo(noisy[:, chunk] / length)
        clean = units(point - level * guidance(point, level, expert))
        wanted = (noisy[:, chunk] - signal * clean) / spread if finds_noise else clean
        free = latest[-1] if latest else self._predict(vector, noisy, timestep)
        return free.slice_scatter(wanted, 1, chunk.start, chunk.stop)

    def attention(self, conditioning: Conditioning) -> dict[Source, Tensor]:
        """The keypoints' heatmaps. The U-Net takes all other tokens alike."""
        found = {source: tokens.mask / tokens.mask.shape[1] for source, tokens in conditioning.tokens.items()}
        if patches := conditioning.tokens.get(Source.VISUAL):
            scores = torch.cat([x.pool.nets(maps) for x, maps in self._by_encoder(self._frame_maps(patches))])
            heat = (
                scores.flatten(2).softmax(dim=-1).mean(dim=1).unflatten(0, (len(self.cameras), len(patches.mask), -1))
            )
            found[Source.VISUAL] = heat.mean(dim=2).transpose(0, 1).flatten(1) * patches.mask / len(self.cameras)
        return found

    def parameter_roles(self) -> ParameterRoles:
        backbone, inlet = parameters_of(*self.resnets()), parameters_of(self.inlet)
        keypoints = parameters_of(*(part for encoder in self._encoders() for part in (encoder.pool, encoder.out)))
        inlets: dict[Source, Any] = {Source.VISUAL: keypoints, Source.GOAL: inlet, Source.LATENTS: inlet}
        return ParameterRoles(backbone=backbone, vision=backbone, inlets=inlets)

    def stacks(self, with_images: bool) -> list[Stack]:
        blocks = [x for x in self.model.unet.modules() if isinstance(x, upstream.DiffusionConditionalResidualBlock1d)]
        # Each level down has half of the steps and about twice the width. Upstream's norms and Mish keep as much again.
        unet = Stack(blocks, 1, features=8 * self.noise_shape[0] * self.options.down_dims[0])
        return [*super().stacks(with_images), unet]
