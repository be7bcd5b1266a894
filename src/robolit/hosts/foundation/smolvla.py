"""LeRobot's SmolVLA: half of SmolVLM2, and an expert that alternates self-attention and cross-attention."""

import io
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from lerobot.policies.common.vla_utils import pad_vector, resize_with_pad
from lerobot.policies.smolvla.configuration_smolvla import SmolVLAConfig
from lerobot.policies.smolvla.modeling_smolvla import VLAFlowMatching
from torch import Tensor, nn
from torch.nn import functional
from transformers import (
    SmolVLMConfig,
    SmolVLMForConditionalGeneration,
    SmolVLMImageProcessor,
    SmolVLMProcessor,
    SmolVLMVideoProcessor,
)

from robolit.config import Count
from robolit.errors import RobolitError
from robolit.hosts.base import Size, Stack
from robolit.hosts.foundation import tiny
from robolit.hosts.foundation.base import AT_FULL_SIZE, parameters_of, route
from robolit.hosts.foundation.prefix import PrefixHost, Tower, rotate
from robolit.hosts.weights import assign, from_pretrained, loading, policy_tensors
from robolit.method import InterfaceConfig, Observation, ParameterRoles, Source, Tokens

if TYPE_CHECKING:
    from robolit.policy.config import PolicyConfig

# The paper's interface would cost more than this host's language model.
INTERFACE = InterfaceConfig(latents=32, width=320, heads=5, groups=4)
USUAL_PROMPT_TOKENS = 20


@dataclass(frozen=True)
class Config:
    """The host's own options, for `--host-options`."""

    backbone: str = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"
    layers: Count = 16
    image_size: Count = 512
    instruction_tokens: Count = 48
    sampling_steps: Count = 10


def _write_tiny(folder: Path) -> None:
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    marks = {"fake_image_token": "<fake>", "global_image_token": "<global>", "image_token": "<image>"}
    tokenizer = tiny.byte_tokenizer(extra_special_tokens=marks)
    text = sizes | {"model_type": "llama", "num_key_value_heads": 2, "head_dim": 8, "vocab_size": len(tokenizer)}
    config = SmolVLMConfig(text_config=text, vision_config=sizes | {"image_size": 32, "patch_size": 8}, pad_token_id=0)
    SmolVLMForConditionalGeneration(config).save_pretrained(folder)
    SmolVLMProcessor(SmolVLMImageProcessor(), tokenizer, SmolVLMVideoProcessor()).save_pretrained(folder)


def _finish(layer: Any, hidden: Tensor, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
    """Upstream spreads a layer over three methods, with unfused attention. The tests hold this to its numbers."""
    heads = (x.to(values.dtype).unflatten(-1, (-1, layer.self_attn.head_dim)) for x in (queries, keys, values))
    queries, keys, values = (x.transpose(1, 2) for x in heads)
    read = functional.scaled_dot_product_attention(queries, keys, values, mask, enable_gqa=True)
    hidden = hidden + layer.self_attn.o_proj(read.transpose(1, 2).flatten(2))
    return hidden + layer.mlp(layer.post_attention_layernorm(hidden))


def _self_attend(layer: Any, hidden: Tensor, rotation: Any, mask: Tensor | None, *cache: Tensor) -> tuple[Tensor, ...]:
    normed, attention = layer.input_layernorm(hidden), layer.self_attn
    own = keys, values = rotate(attention.k_proj(normed), rotation), attention.v_proj(normed)
    if mask is None:
        return hidden, *own
    if cache:
        keys, values = (torch.cat([given.to(x.dtype), x], dim=1) for given, x in zip(cache, own, strict=True))
    return _finish(layer, hidden, rotate(attention.q_proj(normed), rotation), keys, values, mask), *own


def _cross_attend(
    layer: Any, hidden: Tensor, rotation: Any, mask: Tensor, keys: Tensor, values: Tensor, projected: bool
) -> tuple[Tensor, ...]:
    if not projected:
        keys, values = layer.self_attn.k_proj(keys), layer.self_attn.v_proj(values)
    queries = rotate(layer.self_attn.q_proj(layer.input_layernorm(hidden)), rotation)
    return _finish(layer, hidden, queries, keys, values, mask), keys, values


class SmolVlaHost(PrefixHost):
    """LeRobot's SmolVLA: SmolVLM2's first layers, and an expert that attends to them."""

    sizes = {
        "full": Size(Config(), INTERFACE, batch_size=64, weight_decay=1e-10, **AT_FULL_SIZE),
        "tiny": tiny.tiny_size(Config(layers=2, image_size=32, instruction_tokens=200)),
    }
    presets = {"small-gpu": {"steps": 20_000, "batch_size": 64, "micro_batch_size": 32, "gradient_checkpointing": True}}
    normalization = "deviations"

    def __init__(self, spec: "PolicyConfig", options: Config, assets: Path | None = None) -> None:
        super().__init__(spec, options, assets)
        chosen, source = self.options, str(assets or tiny.locate(self.options.backbone, _write_tiny))
        sizes = {"chunk_size": spec.horizon, "n_action_steps": spec.horizon, "num_vlm_layers": chosen.layers}
        with loading(source), redirect_stdout(io.StringIO()):
            self.model = VLAFlowMatching(SmolVLAConfig(vlm_model_name=source, device="cpu", **sizes)).float()
        pair = self.model.vlm_with_expert
        pair.freeze_vision_encoder = pair.train_expert_only = False  # The policy decides what learns.
        del pair.vlm.lm_head
        self.tokenizer, text = pair.processor.tokenizer, pair.config.text_config
        if self.pretrained:
            assign(self.backbone, from_pretrained(SmolVLMForConditionalGeneration, source).model.state_dict(), source)
        for layer in (*self.layers, *pair.lm_expert.layers[::2]):
            route(layer, _self_attend)
        for layer in pair.lm_expert.layers[1::2]:
            route(layer, _cross_attend)

        self.coupling_layers, self.head_size = len(self.layers), text.head_dim
        self.semantic_width = self.visual_width = text.hidden_size
        cell = pair.config.vision_config.patch_size * pair.config.scale_factor
        if chosen.image_size % cell:
            raise RobolitError(f"image_size must be a multiple of {cell}.")
        self.image_size, self.grid = (chosen.image_size,) * 2, (chosen.image_size // cell,) * 2
        self.add_inlets(text.num_key_value_heads * text.head_dim)

    @property
    def backbone(self) -> Any:
        """SmolVLM2, without its language-model head."""
        return self.model.vlm_with_expert.vlm.model

    @property
    def expert(self) -> Any:
        """The expert's transformer."""
        return self.model.vlm_with_expert.lm_expert

    @property
    def layers(self) -> nn.ModuleList:
        return self.backbone.text_model.layers

    def adopt(self, checkpoint: str) -> None:
        assign(self.model, policy_tensors(checkpoint), checkpoint)

    def resize(self, frames: Tensor) -> Tensor:
        return resize_with_pad(frames.float(), *self.image_size, pad_value=0).round().to(torch.uint8)

    def _embed_images(self, pixels: Tensor) -> Tensor:
        return self.model.vlm_with_expert.embed_image(pixels) * self.visual_width**0.5

    def frame_encoder(self) -> Tower:
        return Tower(self._embed_images, self.backbone.vision_model, self.backbone.connector)

    def embed_semantics(self, observation: Observation) -> Tokens:
        prompts = [instruction.removesuffix("\n") + "\n" for instruction in observation.instructions]
        tokens, mask = self.tokenize(prompts, self.options.instruction_tokens, observation.state.device)
        words = self.model.vlm_with_expert.embed_language_tokens(tokens) * self.semantic_width**0.5
        state = self.model.state_proj(pad_vector(self.state_units(observation.state), self.noise_shape[1]))
        return Tokens.join([Tokens(words, mask), Tokens.of(state[:, None])])

    def attention_mask(self, mask: Tensor) -> Tensor:
        """Only the state's own token sees the state."""
        visible = mask[:, None, None].repeat(1, 1, mask.shape[1], 1)
        visible[..., :-1, -1] = False
        return visible

    def rotation(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        exponents = torch.arange(0, self.head_size, 2, device=positions.device) / self.head_size
        angles = (positions[..., None] / 10_000**exponents).repeat(1, 1, 2)
        return angles.cos(), angles.sin()

    def condition(self, groups: list[dict[Source, Tokens]]) -> Any:
        caches, mask = self.caches(groups)
        steps = torch.arange(self.spec.horizon, device=mask.device)
        prefix = mask[:, None, None]
        causal = (steps[:, None] >= steps).expand(len(mask), 1, -1, -1)
        joint = torch.cat([prefix.expand(-1, -1, len(steps), -1), causal], dim=-1)
        # Cross-attention counts the actions from 0, self-attention from the prefix's end.
        following = (self.rotation(mask.sum(dim=1, keepdim=True) + steps), joint)
        return caches, following, (self.rotation(steps[None]), prefix), {}

    def velocity(self, conditioning: Any, noisy: Tensor, level: Tensor) -> Tensor:
        caches, following, apart, projected = conditioning
        hidden = self.model.embed_suffix(noisy, level)[0]
        for index, (layer, cache) in enumerate(zip(self.expert.layers, caches, strict=True)):
            if index % 2:  # Its projections of the cache serve every later sampling step.
                hidden, *kept = layer(hidden, *apart, *projected.get(index, cache), index in projected)
                projected[index] = [tokens.detach() for tokens in kept]
            else:
                hidden = layer(hidden, *following, *cache)[0]
        return self.model.action_out_proj(self.expert.norm(hidden))

    def parameter_roles(self) -> ParameterRoles:
        return self.roles(self.backbone, parameters_of(self.backbone.text_model.norm))

    def stacks(self, with_images: bool) -> list[Stack]:
        tokens = with_images * len(self.spec.cameras) * self.grid[0] * self.grid[1]
        patches = tokens * self.model.vlm_with_expert.config.scale_factor**2
        return [
            Stack(self.backbone.vision_model.encoder.layers, patches),
            Stack(self.layers, tokens + USUAL_PROMPT_TOKENS, coupled=True),
            Stack(self.expert.layers, self.spec.horizon),
        ]

    def save_assets(self, folder: Path) -> None:
        self.model.vlm_with_expert.config.save_pretrained(folder)
        self.model.vlm_with_expert.processor.save_pretrained(folder)
