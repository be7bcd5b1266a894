"""LeRobot's pi0.5 classes, tiny, behind the host contract: proof that the seam fits a key-value-cache host.

Not a host for users: it has no pretrained weights, and bytes stand in for its tokenizer.
"""

from functools import partial
from typing import ClassVar
from unittest.mock import patch

import torch
from lerobot.policies.pi05 import modeling_pi05 as upstream
from lerobot.policies.pi05.configuration_pi05 import PI05Config
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from transformers import DynamicCache
from transformers.models.gemma.modeling_gemma import apply_rotary_pos_emb

from robolit.hosts import Size, TrainableHost
from robolit.method import Features, InterfaceConfig, KeyValueProjection, Layer, ParameterRoles, Source, Tokens

WIDTH, DEPTH, HEAD, PADDED_ACTION = 32, 2, 4, 6


def tiny_upstream(horizon):
    def small(config, build=upstream.PaliGemmaForConditionalGenerationWithPiGemma):
        config.text_config.vocab_size = 256
        config.vision_config.update({"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2})
        config.vision_config.update({"num_hidden_layers": 1, "projection_dim": WIDTH})
        return build(config=config)

    def small_expert(config, build=upstream.PiGemmaForCausalLM):
        config.vocab_size = 8
        return build(config=config)

    with patch.multiple(
        upstream,
        get_gemma_config=lambda _: upstream.GemmaConfig(WIDTH, DEPTH, 64, num_heads=8, num_kv_heads=1, head_dim=HEAD),
        PaliGemmaForConditionalGenerationWithPiGemma=small,
        PiGemmaForCausalLM=small_expert,
    ):
        sizes = {"chunk_size": horizon, "n_action_steps": horizon, "max_action_dim": PADDED_ACTION}
        options = {"image_resolution": (28, 28), "num_inference_steps": 3, "dtype": torch.float32, "device": "cpu"}
        return upstream.PI05Pytorch(PI05Config(**sizes, **options))


class TrialPi05(TrainableHost):
    sizes: ClassVar = {"tiny": Size(interface=InterfaceConfig(6, 16, 2, groups=2, goal_tokens=2, mlp_width=16))}
    coupling_layers, semantic_width, visual_width, image_size = DEPTH, WIDTH, WIDTH, (28, 28)

    def __init__(self, spec, options, assets=None):
        super().__init__(spec, options, assets)
        self.model = tiny_upstream(spec.horizon)
        self.noise_shape = (spec.horizon, PADDED_ACTION)
        self.inlets = nn.ModuleDict(
            {source: KeyValueProjection(spec.interface, DEPTH, HEAD) for source in (Source.GOAL, Source.LATENTS)}
        )

    @property
    def paligemma(self):
        return self.model.paligemma_with_expert.paligemma

    @property
    def language_model(self):
        return self.paligemma.model.language_model

    def upstream_inputs(self, observation, with_images=True):
        cameras = self.spec.cameras if with_images else ()
        everywhere = torch.ones(len(observation.state), dtype=torch.bool)
        prompts = [
            torch.tensor([*text.encode(), *((state + 1) * 127).long().clamp(1, 255)])
            for text, state in zip(observation.instructions, observation.state, strict=True)
        ]
        tokens = pad_sequence(prompts, batch_first=True)
        images = [observation.images[name] / 127.5 - 1 for name in cameras]
        return images, [observation.present.get(name, everywhere) for name in cameras], tokens, tokens > 0

    def encode(self, observation, with_images):
        inputs = self.upstream_inputs(observation, with_images)
        embedded, mask, blocks = self.model.embed_prefix(*inputs)
        hidden = []
        hooks = [
            layer.input_layernorm.register_forward_pre_hook(lambda _, given: hidden.append(given[0]))
            for layer in self.language_model.layers
        ]
        self.language_model.config._attn_implementation = "eager"
        attention = self.model._prepare_attention_masks_4d(upstream.make_att_2d_masks(mask, blocks))
        self.model.paligemma_with_expert(attention, mask.cumsum(1) - 1, inputs_embeds=[embedded, None])
        for hook in hooks:
            hook.remove()
        patches = mask.shape[1] - inputs[2].shape[1]
        return Features(
            [
                Layer(Tokens(x[:, patches:], mask[:, patches:]), Tokens(x[:, :patches], mask[:, :patches]))
                for x in hidden
            ]
        )

    def condition(self, groups):
        cache = DynamicCache()
        mask = torch.cat([tokens.mask for tokens in groups[0].values()], dim=1)
        for index, (layer, group) in enumerate(zip(self.language_model.layers, groups, strict=True)):
            pairs = []
            for source, tokens in group.items():
                if source in self.inlets:
                    pairs.append(self.inlets[source](tokens.values, index))
                else:
                    normed, _ = layer.input_layernorm(tokens.values)
                    pairs.append((layer.self_attn.k_proj(normed), layer.self_attn.v_proj(normed)))
            keys, values = (torch.cat(parts, dim=1)[:, None] for parts in zip(*pairs, strict=True))
            keys, _ = apply_rotary_pos_emb(keys, keys, *self.language_model.rotary_emb(keys, mask.cumsum(1) - 1))
            cache.update(keys, values, index)
        return mask, cache

    def action_loss(self, conditioning, actions, mask, noise, time):
        clean = nn.functional.pad(actions * mask[..., None], (0, PADDED_ACTION - actions.shape[-1]))
        noise = torch.randn_like(clean) if noise is None else noise
        time = self.model.sample_time(len(clean), clean.device) if time is None else time
        velocity = self.model.denoise_step(*conditioning, torch.lerp(clean, noise, time[:, None, None]), time)
        return (velocity - (noise - clean)).square()[..., : actions.shape[-1]][mask].mean()

    def sample(self, conditioning, noise, guidance=None):
        steps = self.model.config.num_inference_steps
        for level in (1 - step / steps for step in range(steps)):
            expert = partial(self.model.denoise_step, *conditioning, timestep=torch.full((len(noise),), level))
            noise = noise - (guidance(noise, level, expert) if guidance else expert(noise)) / steps
        return noise[..., : self.spec.action_size]

    def parameter_roles(self):
        def of(*modules):
            return [parameter for module in modules for parameter in module.parameters()]

        last, vision = self.language_model.layers[-1], self.paligemma.model.vision_tower
        # The interface reads each layer's input, so the last layer serves only to make the expert's keys and values.
        last_inlet = of(last.input_layernorm, last.self_attn.k_proj, last.self_attn.v_proj)
        unused = of(last, self.language_model.norm, self.model.paligemma_with_expert.gemma_expert.lm_head)
        unused += set(of(self.paligemma.lm_head)) - set(of(self.language_model.embed_tokens))
        unused += [parameter for name, parameter in vision.named_parameters() if "head." in name]
        return ParameterRoles(
            backbone=of(self.paligemma),
            vision=of(vision, self.paligemma.model.multi_modal_projector),
            inlets={Source.VISUAL: last_inlet, Source.SEMANTIC: last_inlet}
            | {source: of(inlet) for source, inlet in self.inlets.items()},
            fixed=list(set(unused) - set(last_inlet)),
        )
