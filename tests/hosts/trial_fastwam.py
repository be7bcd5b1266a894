"""LeRobot's FAST-WAM classes, tiny, behind the host contract: proof that the seam fits a world-action model.

Not a host for users: it has no pretrained weights, and small stand-ins for its VAE and text encoder.
"""

from functools import partial
from typing import ClassVar

import torch
from lerobot.policies.fastwam.wan.modular import ActionDiT, FastWAM, MoT
from lerobot.policies.fastwam.wan.video_dit import WanVideoDiT
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from robolit.hosts import Size, TrainableHost
from robolit.method import Features, InterfaceConfig, KeyValueProjection, Layer, ParameterRoles, Source, Tokens

DEPTH, HEADS, HEAD, TEXT, CHANNELS, STEPS = 2, 2, 12, 16, 3, 3


class PoolingVae(nn.Module):
    """Causal, as the real one is: the first frame alone, then four frames to a latent."""

    temporal_downsample_factor = 4

    def encode(self, video, **_):
        video = torch.stack(list(video))
        return nn.functional.avg_pool3d(torch.cat([video[:, :, :1]] * 3 + [video], dim=2), (4, 8, 8))


class TrialFastWam(TrainableHost):
    sizes: ClassVar = {"tiny": Size(interface=InterfaceConfig(6, 16, 2, groups=2, goal_tokens=2, mlp_width=16))}
    coupling_layers, semantic_width, image_size = DEPTH, TEXT, (32, 32)
    visual_width = 2 * HEADS * HEAD  # Keys and values side by side.

    def __init__(self, spec, options, assets=None):
        super().__init__(spec, options, assets)
        shared = {"hidden_dim": HEADS * HEAD, "ffn_dim": 32, "text_dim": TEXT, "freq_dim": 16, "eps": 1e-6}
        shared |= {"num_heads": HEADS, "attn_head_dim": HEAD, "num_layers": DEPTH}
        modes = {"seperated_timestep": True, "video_attention_mask_mode": "first_frame_causal"}
        video = WanVideoDiT(in_dim=CHANNELS, out_dim=CHANNELS, patch_size=(1, 2, 2), **shared, **modes)
        action = ActionDiT(action_dim=spec.action_size, **shared)
        mixture = MoT({"video": video, "action": action}, mot_checkpoint_mixed_attn=False)
        self.model = FastWAM(video, action, mixture, PoolingVae(), text_dim=TEXT, proprio_dim=spec.state_size)
        self.words = nn.Embedding(256, TEXT)
        self.noise_shape = (spec.horizon, spec.action_size)
        self.inlets = nn.ModuleDict(
            {
                source: KeyValueProjection(spec.interface, DEPTH, HEADS * HEAD)
                for source in (Source.GOAL, Source.LATENTS)
            }
        )

    def text(self, observation):
        tokens = pad_sequence([torch.tensor(list(text.encode())) for text in observation.instructions], True)
        return self.words(tokens), tokens > 0

    def video(self, observation):
        """The cameras side by side, (batch, 3, frames, height, width). An absent one is black."""
        clips = []
        for name in self.spec.cameras:
            frames = observation.images[name][:, None]
            if observation.future_images:
                frames = torch.cat([frames, observation.future_images[name]], dim=1)
            clips.append(frames * observation.present.get(name, torch.ones(1)).view(-1, 1, 1, 1, 1) / 255)
        return torch.cat(clips, dim=-1).transpose(1, 2)

    def encode(self, observation, with_images):
        model = self.model
        semantic = Tokens(*model._append_proprio_to_context(*self.text(observation), observation.state))
        if not with_images:
            return Features([Layer(semantic, Tokens.of(torch.zeros(len(semantic.mask), 0, self.visual_width)))] * DEPTH)
        clean = model._encode_video_latents(self.video(observation))
        scheduler, noise = model.train_video_scheduler, torch.randn_like(clean)
        time = scheduler.sample_training_t(len(clean), clean.device, clean.dtype)
        noisy = torch.cat([clean[:, :, :1], scheduler.add_noise(clean, noise, time)[:, :, 1:]], dim=2)
        pre = model.video_expert.pre_dit(
            noisy, time, semantic.values, semantic.mask, fuse_vae_embedding_in_latents=True
        )
        first_frame = int(pre["meta"]["tokens_per_frame"])
        mask = model.video_expert.build_video_to_video_mask(pre["tokens"].shape[1], first_frame, clean.device)
        context = {"context": pre["context"], "mask": pre["context_mask"]}
        out, cache = model.mot.run_video_prefill(pre["tokens"], pre["freqs"], pre["t_mod"], context, mask)
        losses = {}
        if observation.future_images:
            inputs = {"first_frame_latents": clean[:, :, :1], "image_is_pad": None}
            predicted = model.video_expert.post_dit(out, pre)
            losses["video"] = model._compute_training_video_loss(inputs, predicted, noise - clean, time)
        visual = [Tokens.of(torch.cat([layer["k"], layer["v"]], dim=-1)[:, :first_frame]) for layer in cache]
        return Features([Layer(semantic, tokens) for tokens in visual], losses=losses)

    def condition(self, groups):
        """Text and state have no layers here: they reach the expert by cross-attention, the rest by its cache."""
        cache = []
        for index, group in enumerate(groups):
            pairs = [(torch.zeros(len(next(iter(group.values())).mask), 0, HEADS * HEAD),) * 2]
            pairs += [self.inlets[source](group[source].values, index) for source in self.inlets if source in group]
            pairs += [group[Source.VISUAL].values.chunk(2, dim=-1)] if Source.VISUAL in group else []
            cache.append(dict(zip("kv", (torch.cat(parts, dim=1) for parts in zip(*pairs, strict=True)), strict=True)))
        return cache, groups[0].get(Source.SEMANTIC)

    def velocity(self, conditioning, noisy, time):
        cache, semantic = conditioning
        given = semantic or Tokens.of(torch.zeros(len(noisy), 1, TEXT))
        pre = self.model.action_expert.pre_dit(noisy, time, given.values, given.mask)
        context = semantic and {"context": pre["context"], "mask": pre["context_mask"]}
        cached = cache[0]["k"].shape[1]
        mask = torch.ones(cached + noisy.shape[1], cached + noisy.shape[1], dtype=torch.bool)
        tokens = self.model.mot.forward_action_with_video_cache(
            pre["tokens"], pre["freqs"], pre["t_mod"], context, cache, mask, cached
        )
        return self.model.action_expert.post_dit(tokens, pre)

    def action_loss(self, conditioning, actions, mask, noise, time):
        scheduler, clean = self.model.train_action_scheduler, actions * mask[..., None]
        noise = torch.randn_like(clean) if noise is None else noise
        time = scheduler.sample_training_t(len(clean), clean.device, clean.dtype) if time is None else 1000 * time
        velocity = self.velocity(conditioning, scheduler.add_noise(clean, noise, time), time)
        return self.model._compute_training_action_loss({"action_is_pad": ~mask}, velocity, noise - clean, time)

    def sample(self, conditioning, noise, guidance=None):
        schedule = self.model.infer_action_scheduler.build_inference_schedule(STEPS, noise.device, noise.dtype)
        for time, change in zip(*schedule, strict=True):
            expert = partial(self.velocity, conditioning, time=time.expand(len(noise)))
            noise = noise + change * (guidance(noise, float(time) / 1000, expert) if guidance else expert(noise))
        return noise

    def parameter_roles(self):
        named = dict(self.named_parameters())
        video = [parameter for name, parameter in named.items() if ".video." in name]
        reads_text = (".cross_attn.", ".norm3.", ".text_embedding.")
        text_inlet = [p for name, p in named.items() if ".action." in name and any(x in name for x in reads_text)]
        return ParameterRoles(
            backbone=[*video, self.words.weight],
            vision=video,
            inlets={Source.SEMANTIC: text_inlet} | {source: [*x.parameters()] for source, x in self.inlets.items()},
        )
