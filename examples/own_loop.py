"""Adds both stages of LIT to a model and a training loop of your own. Needs only torch.

The model here is a toy: a point must reach a dot that only the image shows. Lines marked LIT are the additions.
"""

import torch
from torch import nn

from robolit.method import (
    POSE_WEIGHT,
    Features,
    GoalEncoder,
    InterfaceConfig,
    LatentInterface,
    Layer,
    PoseDecoder,
    Tokens,
    pose_loss,
)

WIDTH, LAYERS, HORIZON, SIDE = 32, 2, 4, 4


def demonstrations(count):
    state, cell = 2 * torch.rand(count, 2) - 1, torch.randint(SIDE * SIDE, (count,))
    patches = nn.functional.one_hot(cell, SIDE * SIDE).float()[..., None]
    goal = torch.stack([cell // SIDE, cell % SIDE], dim=1) * 2 / (SIDE - 1) - 1  # The state HORIZON steps later.
    return patches, state, (goal - state)[:, None].expand(-1, HORIZON, -1), goal


class Backbone(nn.Module):
    def __init__(self):
        super().__init__()
        self.patch, self.state = nn.Linear(1, WIDTH), nn.Linear(2, WIDTH)
        self.positions = nn.Parameter(0.3 * torch.randn(SIDE * SIDE, WIDTH))
        self.layers = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS))

    def forward(self, state, patches):
        """Each layer's tokens: the state's, then the image's."""
        tokens, per_layer = self.state(state)[:, None], []
        if patches is not None:
            tokens = torch.cat([tokens, self.patch(patches) + self.positions], dim=1)
        for layer in self.layers:
            tokens = tokens + layer(tokens).tanh()
            per_layer.append(tokens)
        return per_layer


class Expert(nn.Module):
    def __init__(self):
        super().__init__()
        self.queries, self.output = nn.Parameter(torch.randn(HORIZON, WIDTH)), nn.Linear(WIDTH, 2)
        self.layers = nn.ModuleList(
            nn.TransformerDecoderLayer(WIDTH, 2, 2 * WIDTH, dropout=0, batch_first=True) for _ in range(LAYERS)
        )

    def forward(self, contexts):
        hidden = self.queries.repeat(len(contexts[0]), 1, 1)
        for layer, context in zip(self.layers, contexts, strict=True):
            hidden = layer(hidden, context)
        return self.output(hidden)


def fit(loss_of, modules, steps):
    optimizer = torch.optim.AdamW([parameter for module in modules for parameter in module.parameters()], lr=2e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        optimizer.zero_grad()
        loss_of(*demonstrations(32)).backward()
        optimizer.step()
        schedule.step()


torch.manual_seed(0)
backbone, expert = Backbone(), Expert()

config = InterfaceConfig(latents=6, width=WIDTH, heads=2, groups=1, goal_tokens=2, mlp_width=64)  # LIT
goal_encoder, pose_decoder = GoalEncoder(config, goal_size=2), PoseDecoder(config, goal_size=2)  # LIT
interface = LatentInterface(config, LAYERS, semantic_width=WIDTH, visual_width=WIDTH)  # LIT


def stage1_loss(patches, state, actions, goal):
    with torch.no_grad():
        layers = backbone(state, patches=None)  # LIT: frozen, and without images
    contexts = [torch.cat([tokens, goal_encoder(goal)], dim=1) for tokens in layers]  # LIT
    return nn.functional.mse_loss(expert(contexts), actions)


def latents_of(patches, state):
    layers = [Layer(semantic=Tokens.of(x[:, :1]), visual=Tokens.of(x[:, 1:])) for x in backbone(state, patches)]
    return interface(Features(layers))  # LIT: the expert will see these and nothing else


def stage2_loss(patches, state, actions, goal):
    latents = latents_of(patches, state)
    valid = torch.ones(len(goal), dtype=torch.bool)  # `goals_ahead` gives goals and this mask for real episodes.
    pose = pose_loss(pose_decoder(latents[-1]), goal, valid)  # LIT
    return nn.functional.mse_loss(expert(latents), actions) + POSE_WEIGHT * pose


fit(stage1_loss, [expert, goal_encoder], steps=150)
fit(stage2_loss, [backbone, expert, interface, pose_decoder], steps=450)

with torch.no_grad():
    patches, state, actions, goal = demonstrations(512)
    latents = latents_of(patches, state)
    print(f"action error: {nn.functional.mse_loss(expert(latents), actions):.4f}")
    print(f"pose error: {nn.functional.mse_loss(pose_decoder(latents[-1]), goal):.4f}")
    print(f"copying the state: {nn.functional.mse_loss(state, goal):.4f}")
