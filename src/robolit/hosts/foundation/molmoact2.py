"""LeRobot's MolmoAct2, with continuous actions: Molmo2-ER, and an expert that cross-attends to its keys and values."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from accelerate import init_empty_weights
from lerobot.policies.molmoact2 import processor_molmoact2 as robot_text
from lerobot.policies.molmoact2.molmoact2_hf_model.configuration_molmoact2 import MolmoAct2Config
from lerobot.policies.molmoact2.molmoact2_hf_model.modeling_molmoact2 import MolmoAct2Model
from torch import Tensor, nn
from torchvision.transforms.v2 import functional as pictures

from robolit.config import Count, Share
from robolit.errors import RobolitError
from robolit.hosts.base import Size, Stack
from robolit.hosts.foundation import tiny
from robolit.hosts.foundation.base import AT_FULL_SIZE, PAPER, CachedTokens, FoundationHost, parameters_of, without
from robolit.hosts.foundation.molmoact2_files import PROCESSOR, STATE_TOKENS, published_config, write_tiny
from robolit.hosts.weights import TINY, assign, fetch, loading, policy_tensors, read_tensors, unwrapped
from robolit.method import Features, Guidance, Layer, Observation, ParameterRoles, Source, Tokens
from robolit.storage import read_json, write_json

if TYPE_CHECKING:
    from robolit.policy.config import PolicyConfig

MAX_PROMPT_TOKENS, USUAL_PROMPT_TOKENS = 512, 90  # besides those of the images
IMAGE_INPUTS = ("pixel_values", "image_token_pooling", "image_grids", "image_num_crops")


@dataclass(frozen=True)
class Config:
    """The host's own options, for `--host-options`."""

    backbone: str = "allenai/Molmo2-ER"
    # The configuration, the tokenizer, and the embeddings of the robot's tokens, which the backbone lacks.
    vocabulary: str = "allenai/MolmoAct2"
    setup: str = ""  # the robot and its control, in words, for the prompt
    control: str = ""
    residual_dropout: Share = 0.1
    noise_draws: Count = 8
    sampling_steps: Count = 10


def _gatherer(chosen: Tensor) -> Callable[[CachedTokens], CachedTokens]:
    """Text and patches are interleaved, and differently in each sample. Their keys already hold their positions."""
    order = (~chosen).argsort(dim=1, stable=True)[:, : int(chosen.sum(dim=1).max())]
    # take_along_dim would keep an index as large as the tokens for the backward pass.
    index = torch.arange(len(order), device=order.device)[:, None], order
    mask = chosen[index]
    return lambda tokens: CachedTokens(tokens.values[index], mask, cache=tuple(x[index] for x in tokens.cache))


class MolmoAct2Host(FoundationHost):
    """LeRobot's MolmoAct2, with continuous actions."""

    sizes = {
        "full": Size(Config(), weight_decay=0.0, **AT_FULL_SIZE),
        "tiny": tiny.tiny_size(Config(vocabulary=TINY, residual_dropout=0.0, noise_draws=2)),
    }
    presets = {
        "paper": PAPER
        | {"stage1_batch_size": 896, "stage1_lr": 5e-5, "stage1_warm_up": 0.05}
        | {"batch_size": 224, "micro_batch_size": 32, "warm_up": 5 / 30, "backbone_lr": 1e-5, "final_lr": 0.1}
        | {"horizon": 10, "execute_steps": 10, "show_language": True}
        | {"host_options": {"setup": "single franka robotic arm in libero", "control": "delta end-effector pose"}}
    }
    padded_size = 32
    context_attention = 1

    def __init__(self, spec: "PolicyConfig", options: Config, assets: Path | None = None) -> None:
        super().__init__(spec, options, assets)
        chosen = self.options
        if assets or self.pretrained or chosen.vocabulary != Config.vocabulary:
            vocabulary = assets or tiny.locate(chosen.vocabulary, write_tiny)
            folder = fetch(vocabulary, "*.json", "*.txt", "*.jinja")
            config = MolmoAct2Config(**read_json(folder / "config.json"))
            with loading(vocabulary):
                self.processor = robot_text._load_local_molmoact2_processor(str(folder))
            self._processor_config = read_json(folder / PROCESSOR)
        else:
            config = published_config()
        if config.action_expert_depth_gate or config.text_config.rope_scaling_layers or not config.add_action_expert:
            raise RobolitError(f"{chosen.vocabulary} is another kind of model than {Config.vocabulary}.")
        config.max_action_horizon = config.action_expert_config.max_action_horizon = spec.horizon
        config.text_config.residual_dropout = chosen.residual_dropout
        for part in (config.text_config, config.vit_config, config.adapter_config):
            part._attn_implementation = "sdpa"
        with init_empty_weights():
            self.model = MolmoAct2Model(config)
        if self.pretrained:
            self._load(vocabulary, tiny.locate(chosen.backbone, write_tiny))

        self.coupling_layers, self.noise_draws = config.num_hidden_layers, chosen.noise_draws
        self.semantic_width = self.visual_width = config.hidden_size
        self.image_size = tuple(config.vit_config.image_default_input_size)
        self.add_inlets(config.num_key_value_heads * config.head_dim)

    def _load(self, vocabulary: str | Path, backbone: str) -> None:
        """As the authors do: the backbone's tensors over the robot model's, and then a new expert."""
        tensors, earlier = unwrapped(read_tensors(vocabulary)), unwrapped(read_tensors(backbone))
        for key in (key for key, _ in self.model.named_parameters() if not key.startswith("action_expert.")):
            if key not in earlier:
                raise RobolitError(f"{backbone} does not fit this host: it lacks {key}.")
            added_rows = [tensors[key][len(earlier[key]) :]] if ".wte." in key and key in tensors else []
            tensors[key] = torch.cat([earlier[key], *added_rows])
        assign(self.model, tensors, f"{backbone}, with {vocabulary},")
        self.model.action_expert.reset_parameters()

    def adopt(self, checkpoint: str) -> None:
        assign(self.model, policy_tensors(checkpoint), checkpoint)

    def resize(self, frames: Tensor) -> Tensor:
        return pictures.resize(frames, list(self.image_size), antialias=False)

    def _pack(self, observation: Observation, with_images: bool) -> dict[str, Tensor]:
        """Upstream's prompt, for any number of images. Its own packing step refuses a sample without one."""
        cameras = [name for name in self.spec.cameras if with_images and name in observation.images]
        frames = {name: observation.images[name].permute(0, 2, 3, 1).cpu().numpy() for name in cameras}
        prompts, images = [], []
        for row, (instruction, state) in enumerate(zip(observation.instructions, observation.state.cpu(), strict=True)):
            own = [name for name in cameras if name not in observation.present or observation.present[name][row]]
            images += [frames[name][row] for name in own]
            # Users' text must not be read as the marks of an image.
            task = robot_text._normalize_question_text(instruction).replace("<", "< ")
            if (length := len(self.processor.tokenizer.tokenize(task))) > MAX_PROMPT_TOKENS:
                raise RobolitError(
                    f"The instruction {instruction[:40]!r}... has {length} tokens; "
                    f"this host reads at most {MAX_PROMPT_TOKENS}."
                )
            prompt = robot_text._build_robot_text(
                task=task,
                discrete_state_string=robot_text._build_discrete_state_string(state.numpy(), STATE_TOKENS),
                setup_type=self.options.setup,
                control_mode=self.options.control,
                add_setup_tokens=True,
                add_control_tokens=True,
                num_images=len(own),
            )
            prompts.append(prompt)
        packed = self.processor(text=prompts, images=images or None, return_tensors="pt", padding=True)
        return {name: tensor.to(observation.state.device) for name, tensor in packed.items()}

    def encode(self, observation: Observation, with_images: bool) -> Features:
        model, packed = self.model, self._pack(observation, with_images)
        tokens, mask = packed["input_ids"], packed["attention_mask"].bool()
        patches, layers = tokens == model.config.image_patch_id, []
        images = model.merge_visual_inputs(
            tokens[patches.any(dim=1)], **{name: packed.get(name) for name in IMAGE_INPUTS}
        )
        hidden, _ = model.build_input_embeddings(tokens, *images)
        rotation = model.transformer.rotary_emb(hidden, (mask.cumsum(dim=1) - 1).clamp(min=0))
        # As upstream: causal in training, while at inference an image's tokens all see each other.
        bias = model._build_native_attention_bias(
            inputs_embeds=hidden,
            attention_mask=mask,
            token_type_ids=None if self.training else packed["token_type_ids"],
            past_key_values=None,
        )
        text, image = _gatherer(mask & ~patches), _gatherer(patches)
        for block in model.transformer.blocks:
            output, *cache = block(hidden, rotation, bias, collect_layer_kv_states=True)
            whole = CachedTokens(hidden, mask, cache=tuple(x.transpose(1, 2).flatten(2) for x in cache))
            layers.append(Layer(text(whole), image(whole)))
            hidden = output
        grid = tuple(packed["image_grids"][0, :2].tolist()) if "image_grids" in packed else None
        gone = [name for name, rows in observation.present.items() if not rows.any()]
        seen = [name for name in self.spec.cameras if name in observation.images and name not in gone]
        return Features(layers, dict.fromkeys(seen, grid) if grid else {})

    def condition(self, groups: list[dict[Source, Tokens]]) -> Any:
        caches = [self.cache_of(group, layer) for layer, group in enumerate(groups)]
        keys, _, mask = caches[0]
        return self.model.action_expert.prepare_context(
            encoder_kv_states=[cache[:2] for cache in caches],
            encoder_attention_mask=mask,
            batch_size=len(mask),
            seq_len=self.spec.horizon,
            device=keys.device,
            dtype=keys.dtype,
        )

    def velocity(self, conditioning: Any, noisy: Tensor, level: Tensor) -> Tensor:
        if (draws := len(noisy) // len(conditioning.cross_mask)) > 1:
            repeated = [[x.repeat_interleave(draws, dim=0) for x in pair] for pair in conditioning.kv_contexts]
            mask = conditioning.cross_mask.repeat_interleave(draws, dim=0)
            conditioning = replace(conditioning, kv_contexts=repeated, cross_mask=mask)
        real = torch.arange(noisy.shape[-1], device=noisy.device) < self.spec.action_size
        # Its time runs from the noise to the actions.
        return -self.model.action_expert.forward_with_context(noisy * real, 1 - level, context=conditioning)

    def draw_levels(self, count: int) -> Tensor:
        return super().draw_levels(count) - 0.001

    def reduce(self, errors: Tensor, mask: Tensor, level: Tensor) -> Tensor:
        return errors.mean()  # Upstream also learns to repeat the last action past the end.

    def counted_by_action_loss(self, mask: Tensor) -> int:
        return len(mask)

    def action_loss(
        self, conditioning: Any, actions: Tensor, mask: Tensor, noise: Tensor | None, time: Tensor | None
    ) -> Tensor:
        return super().action_loss(conditioning, actions.clamp(-1, 1), mask, noise, time)

    def sample(self, conditioning: Any, noise: Tensor, guidance: Guidance | None = None) -> Tensor:
        return super().sample(conditioning, noise, guidance).clamp(-1, 1)

    def parameter_roles(self) -> ParameterRoles:
        text, last = self.model.transformer, self.model.transformer.blocks[-1]
        last_inlet = parameters_of(last.attn_norm, last.self_attn.att_proj, last.self_attn.k_norm)
        return ParameterRoles(
            backbone=parameters_of(text, self.model.vision_backbone),
            vision=[*self.model.vision_backbone.parameters(), text.wte.new_embedding],
            inlets={Source.VISUAL: last_inlet, Source.SEMANTIC: last_inlet} | self.inlet_roles(),
            fixed=[text.wte.embedding, *text.ln_f.parameters(), *without(last.parameters(), last_inlet)],
        )

    def stacks(self, with_images: bool) -> list[Stack]:
        vision: nn.ModuleList = self.model.vision_backbone.image_vit.transformer.resblocks
        patches = with_images * len(self.spec.cameras) * self.model.config.vit_config.image_num_pos
        return [
            Stack(vision, patches),
            Stack(self.model.transformer.blocks, patches // 4 + USUAL_PROMPT_TOKENS, coupled=True),
            Stack(self.model.action_expert.blocks, self.spec.horizon * self.noise_draws),
        ]

    def save_assets(self, folder: Path) -> None:
        self.processor.tokenizer.save_pretrained(folder)
        self.model.config.to_json_file(folder / "config.json")
        write_json(folder / PROCESSOR, self._processor_config)
