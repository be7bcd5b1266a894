"""A whole host in one file: a small convolutional backbone and a cross-attending expert.

    PYTHONPATH=examples robolit train --host own_host:OwnHost --data DATASET --train-backbone --out runs/own

A real host would load a pretrained backbone, unless it is given `assets` or is built on the meta device.
"""

import zlib

import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from robolit.hosts import Size, Stack, TrainableHost
from robolit.hosts.flow import euler
from robolit.method import Features, InterfaceConfig, Layer, ParameterRoles, Tokens
from robolit.method.attention import AttentionBlock

VOCABULARY, SIDE = 1024, 4
INTERFACE = InterfaceConfig(latents=8, width=32, heads=2, groups=2, goal_tokens=2, mlp_width=32)


class OwnHost(TrainableHost):
    # "tiny" is what the contract suite builds, and "full" what `robolit train` does by default.
    sizes = {
        "tiny": Size({"layers": 2}, INTERFACE, steps=200, batch_size=16, lr=3e-3),
        "full": Size({"layers": 4}, INTERFACE, steps=5000, batch_size=64, lr=1e-3, backbone_lr=1e-3),
    }
    image_size = (32, 32)

    def __init__(self, spec, options, assets=None):
        super().__init__(spec, options, assets)
        self.coupling_layers = layers = options["layers"]
        # At the interface's width, backbone, goal and latent tokens can all reach the expert in one way.
        self.semantic_width = self.visual_width = width = spec.interface.width
        self.noise_shape = (spec.horizon, spec.action_size)

        self.patches = nn.Conv2d(3, width, kernel_size=32 // SIDE, stride=32 // SIDE)
        self.places = nn.Parameter(torch.randn(len(spec.cameras), SIDE * SIDE, width))
        self.vision = nn.ModuleList(AttentionBlock(width, heads=2) for _ in range(layers))
        self.words = nn.Embedding(VOCABULARY, width)

        self.state = nn.Linear(spec.state_size, width)
        self.actions_in = nn.Linear(spec.action_size + 1, width)
        self.steps = nn.Parameter(torch.randn(spec.horizon, width))
        self.expert = nn.ModuleList(AttentionBlock(width, heads=2, context_width=width) for _ in range(layers))
        self.actions_out = nn.Linear(width, spec.action_size)

    def encode(self, observation, with_images):
        """The backbone's two streams at each coupling layer."""
        state = observation.state
        words = [
            [1 + zlib.crc32(x.encode()) % (VOCABULARY - 1) for x in text.split()] for text in observation.instructions
        ]
        words = pad_sequence([torch.tensor(row, dtype=torch.long) for row in words], batch_first=True).to(state.device)
        semantic = Tokens.join([Tokens(self.words(words), words > 0), Tokens.of(self.state(state)[:, None])])
        if not with_images:
            return Features([Layer(semantic, Tokens.of(semantic.values[:, :0]))] * self.coupling_layers)

        cameras, everywhere = self.spec.cameras, state.new_ones(len(state), dtype=torch.bool)
        frames = torch.stack([observation.images[name] for name in cameras], dim=1) / 255
        present = torch.stack([observation.present.get(name, everywhere) for name in cameras], dim=1)
        hidden = self.patches(frames.flatten(0, 1)).flatten(2).mT + self.places.repeat(len(state), 1, 1)
        layers, mask = [], present.repeat_interleave(SIDE * SIDE, dim=1)
        for block in self.vision:  # One camera at a time, so that an absent one touches no other.
            hidden = block(hidden)
            layers.append(Layer(semantic, Tokens(hidden.reshape(*mask.shape, -1), mask)))
        return Features(layers, grids=dict.fromkeys(cameras, (SIDE, SIDE)))

    def condition(self, groups):
        """The recipe has chosen each layer's tokens. The expert must see these, and nothing else."""
        return [Tokens.join(group.values()) for group in groups]

    def velocity(self, conditioning, noisy, level):
        levels = (level * noisy.new_ones(len(noisy)))[:, None, None].expand(-1, noisy.shape[1], 1)
        hidden = self.actions_in(torch.cat([noisy, levels], dim=-1)) + self.steps
        for block, tokens in zip(self.expert, conditioning, strict=True):
            hidden = block(hidden, tokens)
        return self.actions_out(hidden)

    def action_loss(self, conditioning, actions, mask, noise, time):
        # `draw` gives a sample the same numbers however its batch is split among processes.
        if noise is None:
            noise = self.draw(len(actions), lambda count: torch.randn(count, *self.noise_shape)).to(actions)
        if time is None:
            time = self.draw(len(actions), torch.rand).to(actions)
        velocity = self.velocity(conditioning, torch.lerp(actions, noise, time[:, None, None]), time)
        return (velocity - (noise - actions)).square()[mask].mean()

    def sample(self, conditioning, noise, guidance=None):
        return euler(lambda noisy, level: self.velocity(conditioning, noisy, level), noise, 10, guidance)

    def parameter_roles(self):
        """Whatever is named nowhere here is the expert's, and always learns."""
        vision = [*self.patches.parameters(), self.places, *self.vision.parameters()]
        return ParameterRoles(backbone=[*vision, self.words.weight], vision=vision)

    def stacks(self, with_images):
        """Optional: the layers to shard and to checkpoint, and the tokens that pass through them."""
        patches = with_images * len(self.spec.cameras) * SIDE * SIDE
        return [Stack(self.vision, patches, coupled=True), Stack(self.expert, self.spec.horizon)]
