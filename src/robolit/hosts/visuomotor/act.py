"""LeRobot's ACT. Its transformer encoder also takes the VAE's sample, so all of the transformer is the expert."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import torch
from annotated_types import Ge, Le
from lerobot.policies.act.modeling_act import ACT, ACTConfig
from torch import Tensor, nn
from torch.nn import functional

from robolit.config import Count, Share, Weight
from robolit.hosts.base import Size, Stack
from robolit.hosts.flow import euler
from robolit.hosts.foundation.base import parameters_of
from robolit.hosts.visuomotor import base
from robolit.method import Guidance, ParameterRoles, Source, Tokens

if TYPE_CHECKING:
    from robolit.policy.config import PolicyConfig

GUIDED_STEPS = 10


@dataclass(frozen=True)
class Config(base.VisionConfig):
    """The `act` host's options. Those that it adds to `VisionConfig` are LeRobot's `ACTConfig`'s, with its defaults."""

    replace_final_stride_with_dilation: bool = False
    pre_norm: bool = False
    dim_model: Count = 512
    n_heads: Count = 8
    dim_feedforward: Count = 3200
    feedforward_activation: Literal["relu", "gelu"] = "relu"
    n_encoder_layers: Count = 4
    n_decoder_layers: Count = 1
    use_vae: bool = True
    latent_dim: Count = 32
    n_vae_encoder_layers: Count = 4
    temporal_ensemble_coeff: Annotated[float, Ge(-0.5), Le(10)] | None = None
    dropout: Share = 0.1
    kl_weight: Weight = 10.0

    def __post_init__(self) -> None:
        if self.dim_model % self.n_heads or self.dim_model % 4:
            raise ValueError(f"dim_model, {self.dim_model}, must be a multiple of 4 and of n_heads, {self.n_heads}.")
        if self.replace_final_stride_with_dilation and self.vision_backbone in ("resnet18", "resnet34"):
            raise ValueError(f"torchvision cannot dilate a {self.vision_backbone}.")


_TINY = Config(
    **base.TINY_RESNET,
    dim_model=16,
    n_heads=2,
    dim_feedforward=32,
    n_encoder_layers=1,
    latent_dim=4,
    n_vae_encoder_layers=1,
    dropout=0.0,
)


@dataclass(frozen=True)
class Conditioning:
    """What the transformer encoder takes after the VAE's sample."""

    tokens: Tensor  # (batch, tokens, width)
    places: Tensor  # (tokens, width)
    mask: Tensor  # (batch, tokens)
    counts: dict[Source, int]  # of each source's tokens, in their order
    state: Tensor | None  # (batch, state size), for the VAE's encoder, in a stage whose expert sees it


class ActHost(base.VisuomotorHost):
    """Regresses the chunk in one pass, trained as a conditional VAE."""

    policy_type, prefix, normalization = "act", "model.", "deviations"
    sizes = {
        "full": Size(
            Config(), base.INTERFACE, executed_share=1.0, horizon=100, lr=1e-5, weight_decay=1e-4, **base.AT_FULL_SIZE
        ),
        "tiny": Size(_TINY, base.TINY_INTERFACE, **base.AT_TINY_SIZE),
    }
    options: Config
    model: Any

    def __init__(self, spec: "PolicyConfig", options: Config, assets: Path | None = None) -> None:
        super().__init__(spec, options, assets)
        self.noise_shape, self.ensembling = (spec.horizon, spec.action_size), options.temporal_ensemble_coeff
        self.model = ACT(ACTConfig(chunk_size=spec.horizon, **self.upstream_options()))
        # The goal's tokens and the first latents, from which the goal is decoded, come in the same way.
        self.inlet = nn.Linear(spec.interface.width, options.dim_model)
        self.inlet_places = nn.Parameter(torch.randn(spec.interface.latents, options.dim_model))
        self.finish(self.model.encoder_img_feat_input_proj.in_channels)

    @classmethod
    def horizon_of(cls, config: dict[str, Any]) -> int:
        return config["chunk_size"]

    def resnets(self) -> list[nn.Module]:
        return [self.model.backbone]

    def feature_maps(self, images: Tensor) -> Tensor:
        return self.model.backbone(images.flatten(0, 1))["feature_map"].unflatten(0, images.shape[:2])

    def _entering(self, source: Source, tokens: Tokens) -> tuple[Tensor, Tensor]:
        """One source's (batch, tokens, width) inputs to the encoder, and their (tokens, width) places."""
        model = self.model
        if source is Source.SEMANTIC:
            state = model.encoder_robot_state_input_proj(self.states(tokens))
            return state, model.encoder_1d_feature_pos_embed.weight[1:]
        if isinstance(tokens, base.Patches):
            maps = tokens.maps().flatten(0, 1)
            places = model.encoder_cam_feat_pos_embed(maps.float())[0].flatten(1).T.repeat(len(self.cameras), 1)
            projected = model.encoder_img_feat_input_proj(maps).movedim(1, -1)
            return projected.reshape(len(tokens.values), len(places), -1), places
        normed = functional.layer_norm(tokens.values, tokens.values.shape[-1:])
        return self.inlet(normed), self.inlet_places[: normed.shape[1]]

    def condition(self, groups: list[dict[Source, Tokens]]) -> Conditioning:
        # The state comes first, as upstream.
        group = dict(sorted(groups[0].items(), key=lambda item: item[0] is not Source.SEMANTIC))
        tokens, places = zip(*(self._entering(*item) for item in group.items()), strict=True)
        return Conditioning(
            torch.cat(tokens, dim=1),
            torch.cat(places),
            torch.cat([part.mask for part in group.values()], dim=1),
            {source: part.mask.shape[1] for source, part in group.items()},
            self.states(group[Source.SEMANTIC])[:, 0] if Source.SEMANTIC in group else None,
        )

    def _transform(self, tokens: Tensor, places: Tensor) -> Tensor:
        model, places = self.model, places[:, None]
        encoded = model.encoder(tokens.transpose(0, 1).contiguous(), pos_embed=places)
        queries = model.decoder_pos_embed.weight[:, None]
        start = places.new_zeros(len(queries), len(tokens), self.options.dim_model)
        decoded = model.decoder(start, encoded, encoder_pos_embed=places, decoder_pos_embed=queries)
        return model.action_head(decoded.transpose(0, 1)).float()

    def _chunk(self, given: Conditioning, style: Tensor | None = None) -> Tensor:
        """In the model's units. `style` is the VAE's (batch, latent_dim) sample, which is zero outside training."""
        style = given.places.new_zeros(len(given.tokens), self.options.latent_dim) if style is None else style
        tokens = torch.cat([self.model.encoder_latent_input_proj(style)[:, None], given.tokens], dim=1)
        places = torch.cat([self.model.encoder_1d_feature_pos_embed.weight[:1], given.places])
        if given.mask.all():
            return self._transform(tokens, places)
        # Upstream's decoder takes no mask, so each sample goes alone, without its absent cameras.
        masks = functional.pad(given.mask, (1, 0), value=True)
        return torch.cat([self._transform(x[None, kept], places[kept]) for x, kept in zip(tokens, masks, strict=True)])

    def _posterior(self, state: Tensor | None, actions: Tensor, mask: Tensor) -> tuple[Tensor, ...]:
        """The mean and the log variance of the VAE's sample."""
        model, places = self.model, self.model.vae_encoder_pos_enc[0]
        head = [model.vae_encoder_cls_embed.weight.expand(len(actions), 1, -1)]
        head += [] if state is None else [model.vae_encoder_robot_state_input_proj(state)[:, None]]
        tokens = torch.cat([*head, model.vae_encoder_action_input_proj(actions)], dim=1).transpose(0, 1)
        places, padding = torch.cat([places[: len(head)], places[2:]]), functional.pad(~mask, (len(head), 0))
        summary = model.vae_encoder(tokens, pos_embed=places[:, None], key_padding_mask=padding)[0]
        return model.vae_encoder_latent_output_proj(summary).float().chunk(2, dim=1)

    def action_loss(
        self, conditioning: Conditioning, actions: Tensor, mask: Tensor, noise: Tensor | None, time: Tensor | None
    ) -> dict[str, Tensor]:
        """The L1 error and, in training, the weighted KL divergence. It has no use for `noise` or `time`."""
        actions, style, losses = self.action_units(actions), None, {}
        if self.options.use_vae and self.training:
            mean, log_variance = self._posterior(conditioning.state, actions, mask)
            drawn = self.draw(len(mean), lambda whole: mean.new_empty(whole, mean.shape[1]).normal_())
            style = mean + (log_variance / 2).exp() * drawn
            divergence = -0.5 * (1 + log_variance - mean.square() - log_variance.exp()).sum(dim=1).mean()
            losses["kl"] = self.options.kl_weight * divergence
        errors = (self._chunk(conditioning, style) - actions).abs().mean(dim=-1)
        return {"action": (errors * mask).sum() / mask.sum()} | losses

    def sample(self, conditioning: Conditioning, noise: Tensor, guidance: Guidance | None = None) -> Tensor:
        """One chunk, whatever the noise. Guidance needs steps to act on, so it gets a straight flow to that chunk."""
        chunk = self.action_units.undo(self._chunk(conditioning))
        return euler(lambda noisy, level: (noisy - chunk) / level, chunk, GUIDED_STEPS, guidance) if guidance else chunk

    def attention(self, conditioning: Conditioning) -> dict[Source, Tensor]:
        """That of the decoder's last layer, over the encoder's outputs."""
        found: list[Tensor] = []
        with self.model.decoder.layers[-1].multihead_attn.register_forward_hook(lambda *call: found.append(call[2][1])):
            self._chunk(conditioning)
        read = torch.cat([weights.mean(dim=1)[:, 1:].flatten() for weights in found])
        weights = read.new_zeros(conditioning.mask.shape).masked_scatter(conditioning.mask, read)
        return dict(zip(conditioning.counts, weights.split(list(conditioning.counts.values()), dim=1), strict=True))

    def parameter_roles(self) -> ParameterRoles:
        model, inlet = self.model, [*self.inlet.parameters(), self.inlet_places]
        state = (model.encoder_robot_state_input_proj, getattr(model, "vae_encoder_robot_state_input_proj", None))
        return ParameterRoles(
            backbone=parameters_of(model.backbone),
            vision=parameters_of(model.backbone),
            inlets={
                Source.SEMANTIC: parameters_of(*state),
                Source.VISUAL: parameters_of(model.encoder_img_feat_input_proj),
                Source.GOAL: inlet,
                Source.LATENTS: inlet,
            },
            # The decoder starts from zeros, so its first attention chooses among values that are all alike.
            fixed=[model.decoder.layers[0].self_attn.in_proj_weight],
        )

    def stacks(self, with_images: bool) -> list[Stack]:
        model, sees = self.model, self.spec.recipe.stage2.expert_sees if with_images else ()
        tokens = 2 + self.patches * (Source.VISUAL in sees) + self.spec.interface.latents * (Source.LATENTS in sees)
        over_the_chunk = [*model.decoder.layers, *(model.vae_encoder.layers if self.options.use_vae else ())]
        return [
            *super().stacks(with_images),
            Stack(model.encoder.layers, tokens),
            Stack(over_the_chunk, self.spec.horizon),
        ]
