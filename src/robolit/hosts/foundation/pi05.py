"""LeRobot's pi0.5: PaliGemma, and a Gemma expert that reads its keys and values."""

import copy
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import torch
from accelerate import init_empty_weights
from lerobot.lerobot_types import TransitionKey
from lerobot.policies.common.vla_utils import resize_with_pad_torch
from lerobot.policies.pi05.configuration_pi05 import PI05Config
from lerobot.policies.pi05.modeling_pi05 import PI05Policy, PI05Pytorch
from lerobot.policies.pi05.processor_pi05 import Pi05PrepareStateTokenizerProcessorStep
from lerobot.policies.pi_gemma import PaliGemmaModelWithPiGemma, PiGemmaModel
from lerobot.utils.constants import OBS_STATE
from torch import Tensor, nn
from transformers import AutoTokenizer, PaliGemmaForConditionalGeneration

from robolit.config import Count
from robolit.hosts.base import Size, Stack
from robolit.hosts.foundation import tiny
from robolit.hosts.foundation.base import AT_FULL_SIZE, PAPER, parameters_of, route
from robolit.hosts.foundation.prefix import PrefixHost, Tower, rotate
from robolit.hosts.weights import TINY, assign, from_pretrained, loading, policy_tensors, unwrapped
from robolit.method import Observation, ParameterRoles, Source, Tokens

if TYPE_CHECKING:
    from robolit.policy.config import PolicyConfig

EMBEDDINGS = "language_model.embed_tokens.weight"
USUAL_PROMPT_TOKENS = 50


@dataclass(frozen=True)
class Config:
    """The host's own options, for `--host-options`."""

    backbone: str = "google/paligemma-3b-pt-224"
    sampling_steps: Count = 10


@cache
def _outline() -> tuple[Any, Any, Any]:
    """Upstream's model without its two transformers, whose sizes its constructor fixes; and their configurations."""
    with torch.device("meta"), torch.random.fork_rng(devices=[]):
        model = PI05Pytorch(PI05Config(device="cpu"))
    pair = model.paligemma_with_expert
    configs = pair.paligemma.config, pair.gemma_expert.config
    # Neither language-model head is ever used.
    pair.paligemma, pair.gemma_expert = nn.Module(), nn.Module()
    return model, *configs


def upstream_outline(small: bool) -> tuple[Any, Any, Any]:
    """A copy of upstream's model without its transformers, and their two configurations, shrunk if `small`."""
    model, backbone, expert = copy.deepcopy(_outline())
    if small:
        sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
        backbone.text_config.update(sizes | {"head_dim": 8, "vocab_size": len(tiny.BYTES) + 1})
        backbone.vision_config.update(sizes | {"num_attention_heads": 2, "projection_dim": 32, "image_size": 28})
        backbone.projection_dim = 32
        expert.update(sizes | {"head_dim": 8, "adarms_cond_dim": 32})
    expert.vocab_size = 1  # It has no embeddings.
    for config in (backbone.text_config, backbone.vision_config, expert):
        config._attn_implementation = "sdpa"
    return model, backbone, expert


def _write_tiny(folder: Path) -> None:
    PaliGemmaForConditionalGeneration(upstream_outline(small=True)[1]).save_pretrained(folder)
    tiny.byte_tokenizer().save_pretrained(folder)


class _Earlier:
    """Stands in for transformers' cache: it puts given keys and values first, and remembers the layer's own."""

    def __init__(self, *given: Tensor) -> None:
        self.given = [tokens[:, None] for tokens in given]  # Gemma has one head of keys.

    def update(self, keys: Tensor, values: Tensor, layer: int) -> tuple[Tensor, ...]:
        self.own = keys[:, 0], values[:, 0]
        pairs = zip(self.given, (keys, values), strict=False)
        return tuple(torch.cat([given.to(own.dtype), own], dim=2) for given, own in pairs) or (keys, values)


def _run_layer(
    layer: Any, hidden: Tensor, rotation: Any, mask: Tensor | None, time: Tensor | None = None, *cache: Tensor
) -> tuple[Tensor, ...]:
    if mask is None:
        normed, _ = layer.input_layernorm(hidden)
        return hidden, rotate(layer.self_attn.k_proj(normed), rotation), layer.self_attn.v_proj(normed)
    earlier = _Earlier(*cache)
    output = type(layer).forward(
        layer, hidden, mask, past_key_values=earlier, position_embeddings=rotation, adarms_cond=time
    )
    return output, *earlier.own


class Pi05Host(PrefixHost):
    """LeRobot's pi0.5: PaliGemma and a Gemma expert."""

    sizes = {"full": Size(Config(), **AT_FULL_SIZE), "tiny": tiny.tiny_size(Config())}
    presets = {
        "paper": PAPER
        | {"stage1_steps": 20_000, "stage1_batch_size": 512, "stage1_warm_up": 4 / 20}
        | {"batch_size": 128, "micro_batch_size": 16, "warm_up": 5 / 30, "backbone_lr": 1e-4, "final_lr": 0.025}
        | {"horizon": 10, "execute_steps": 10, "augment": False}
    }

    def __init__(self, spec: "PolicyConfig", options: Config, assets: Path | None = None) -> None:
        super().__init__(spec, options, assets)
        self.model, backbone, expert = upstream_outline(small=self.options.backbone == TINY)
        self.model.config.chunk_size = self.model.config.n_action_steps = spec.horizon
        pair, width = self.model.paligemma_with_expert, expert.hidden_size
        with init_empty_weights():
            pair.paligemma.model = PaliGemmaModelWithPiGemma(backbone)
        pair.gemma_expert.model, pair.gemma_expert.config = PiGemmaModel(expert), expert
        pair.gemma_expert.model.embed_tokens = None
        self.model.action_in_proj = nn.Linear(self.noise_shape[1], width)
        self.model.action_out_proj = nn.Linear(width, self.noise_shape[1])
        self.model.time_mlp_in, self.model.time_mlp_out = nn.Linear(width, width), nn.Linear(width, width)
        for layer in (*self.layers, *self.expert.layers):
            route(layer, _run_layer)

        self.coupling_layers = len(self.layers)
        self.semantic_width = self.visual_width = backbone.text_config.hidden_size
        side, patch = backbone.vision_config.image_size, backbone.vision_config.patch_size
        self.image_size, self.grid = (side, side), (side // patch, side // patch)
        self.add_inlets(expert.head_dim)
        if self.pretrained or assets:
            source = assets or tiny.locate(self.options.backbone, _write_tiny)
            with loading(source):
                self.tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
        if self.pretrained:
            tensors = from_pretrained(PaliGemmaForConditionalGeneration, source).model.state_dict()
            # Google's has 64 more rows, for image placeholders and padding.
            tensors[EMBEDDINGS] = tensors[EMBEDDINGS][: backbone.text_config.vocab_size]
            assign(self.backbone, tensors, source)

    @property
    def backbone(self) -> Any:
        """PaliGemma, without its language-model head."""
        return self.model.paligemma_with_expert.paligemma.model

    @property
    def expert(self) -> Any:
        """The expert's transformer."""
        return self.model.paligemma_with_expert.gemma_expert.model

    @property
    def layers(self) -> nn.ModuleList:
        return self.backbone.language_model.layers

    def adopt(self, checkpoint: str) -> None:
        tensors = policy_tensors(checkpoint)
        tensors = PI05Policy._fix_pytorch_state_dict_keys(SimpleNamespace(model=self.model), tensors, None)
        assign(self.model, unwrapped(tensors), checkpoint)

    def resize(self, frames: Tensor) -> Tensor:
        if frames.shape[-2:] == self.image_size:
            return frames
        return resize_with_pad_torch(frames.cpu(), *self.image_size).to(frames.device)  # CUDA cannot resize bytes.

    def frame_encoder(self) -> Tower:
        embed = self.model.paligemma_with_expert.embed_image
        return Tower(embed, self.backbone.vision_tower, self.backbone.multi_modal_projector)

    def embed_semantics(self, observation: Observation) -> Tokens:
        given = {
            TransitionKey.OBSERVATION: {OBS_STATE: observation.state},
            TransitionKey.COMPLEMENTARY_DATA: {"task": observation.instructions},
        }
        prompts = Pi05PrepareStateTokenizerProcessorStep()(given)[TransitionKey.COMPLEMENTARY_DATA]["task"]
        tokens, mask = self.tokenize(prompts, self.model.config.tokenizer_max_length, observation.state.device)
        return Tokens(self.model.paligemma_with_expert.embed_language_tokens(tokens), mask)

    def rotation(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        return self.backbone.language_model.rotary_emb(self.state_units.scale, positions)

    def condition(self, groups: list[dict[Source, Tokens]]) -> Any:
        caches, mask = self.caches(groups)
        steps = torch.arange(self.spec.horizon, device=mask.device)
        visible = nn.functional.pad(mask, (0, len(steps)), value=True)[:, None, None]
        return caches, visible, self.rotation(mask.sum(dim=1, keepdim=True) + steps)

    def velocity(self, conditioning: Any, noisy: Tensor, level: Tensor) -> Tensor:
        caches, visible, rotation = conditioning
        hidden, _, _, time = self.model.embed_suffix(noisy, level)
        for layer, keys_and_values in zip(self.expert.layers, caches, strict=True):
            hidden = layer(hidden, rotation, visible, time, *keys_and_values)[0]
        return self.model.action_out_proj(self.expert.norm(hidden, time)[0])

    def parameter_roles(self) -> ParameterRoles:
        tower = self.backbone.vision_tower
        return self.roles(self.backbone, parameters_of(self.backbone.language_model.norm, getattr(tower, "head", None)))

    def stacks(self, with_images: bool) -> list[Stack]:
        patches = with_images * len(self.spec.cameras) * self.grid[0] * self.grid[1]
        return [
            Stack(self.backbone.vision_tower.encoder.layers, patches),
            Stack(self.layers, patches + USUAL_PROMPT_TOKENS, coupled=True),
            Stack(self.expert.layers, self.spec.horizon),
        ]

    def save_assets(self, folder: Path) -> None:
        self.tokenizer.save_pretrained(folder)
