"""Whether each link of the method carries what it should. Every check holds the sampling noise fixed."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from robolit.data.samples import Samples
from robolit.method import Batch, Observation, Policy, Source

SAMPLES = 16
FITTED_FRAMES = 4096


@dataclass(frozen=True)
class Criterion:
    claim: str
    limit: float
    remedy: str
    at_most: bool = False


CRITERIA = {
    "firewall": Criterion(
        "the firewall is tight",
        1e-3,
        "The expert sees images past the latents. Use --recipe lit, without --show-language.",
        at_most=True,
    ),
    "uses_latents": Criterion(
        "the expert uses the latents", 0.2, "Train Stage 2 for longer, with --recipe lit and without --show-language."
    ),
    "uses_image": Criterion(
        "the latents use the image",
        0.2,
        "The state may tell all. Record episodes in which the objects move, or train Stage 2 for longer.",
    ),
    "follows_goal": Criterion(
        "Stage 1 follows a moved goal", 0.3, "Raise --stage1-steps, or record more varied motions."
    ),
}


@dataclass(frozen=True)
class Check:
    name: str
    figure: float

    @property
    def passed(self) -> bool:
        criterion = CRITERIA[self.name]
        return self.figure <= criterion.limit if criterion.at_most else self.figure >= criterion.limit

    def __str__(self) -> str:
        criterion = CRITERIA[self.name]
        figure = f"{self.figure:.2f}; needs at {'most' if criterion.at_most else 'least'} {criterion.limit:g}"
        remedy = f" {criterion.remedy}" * (not self.passed)
        return f"{'pass' if self.passed else 'FAIL'}: {criterion.claim} ({figure}).{remedy}"


def rms(values: Tensor) -> float:
    return values.float().square().mean().sqrt().item()


def partners(count: int) -> Tensor:
    """For each sample, another."""
    order = torch.randperm(count, generator=torch.Generator().manual_seed(0))
    return order.roll(1)[order.argsort()]


def fixed_noise(policy: Policy, batch: Batch) -> Tensor:
    shape = (len(batch.actions), *policy.host.noise_shape)
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(batch.actions.device)


def unrelated(actions: Tensor) -> float:
    """How much the chunks of two different moments differ: the unit in which a chunk's change is given."""
    return max(2**0.5 * rms(actions - actions.mean(dim=0)), 1e-6)


def _with_images_of(observation: Observation, others: Tensor) -> Observation:
    parts = (observation.images, observation.encoded_images, observation.present)
    images, encoded, present = ({camera: x[others] for camera, x in part.items()} for part in parts)
    return replace(observation, images=images, encoded_images=encoded, present=present)


@contextmanager
def _latents_forced(policy: Policy, latents: list[Tensor]) -> Iterator[None]:
    assert policy.interface
    with policy.interface.register_forward_hook(lambda *_: latents):
        yield


def _latent_checks(policy: Policy, batch: Batch) -> list[Check]:
    seen = replace(batch.observation, future_images={}, future_mask=None)
    noise, others, unit = fixed_noise(policy, batch), partners(len(batch.actions)), unrelated(batch.actions)
    swapped = _with_images_of(seen, others)
    conditioning, _, latents = policy.condition(seen, None)
    chunk = policy.host.sample(conditioning, noise)
    with _latents_forced(policy, latents):
        leak = rms(policy.sample(swapped, noise) - chunk) / unit
    with _latents_forced(policy, [layer[others] for layer in latents]):
        use = rms(policy.sample(seen, noise) - chunk) / unit
    conditioning, _, misled = policy.condition(swapped, None)
    if policy.pose_decoder:
        pose = seen.state if batch.pose is None else batch.pose
        moved = rms(policy.pose_decoder(misled[-1]) - policy.pose_decoder(latents[-1]))
        sight = moved / max(rms(batch.goal - pose), 1e-6)
    else:
        sight = rms(policy.host.sample(conditioning, noise) - chunk) / unit
    return [Check("firewall", leak), Check("uses_latents", use), Check("uses_image", sight)]


def _outline(chunks: Tensor) -> Tensor:
    """Enough to tell where a chunk leads, whether its actions are moves or places."""
    return torch.cat([chunks.mean(dim=1), chunks[:, -1]], dim=1).cpu().double()


def _goal_check(policy: Policy, batch: Batch, samples: Samples) -> Check:
    """Each sample is told to go where another went. A linear fit to the demonstrations says where its chunk leads."""
    rows = samples.goal_valid.nonzero()[:, 0].numpy()
    rows = rows[:: len(rows) // FITTED_FRAMES + 1]
    shown = samples.batch(rows, torch.device("cpu"))
    outline = _outline(shown.actions)
    causes = torch.cat([outline, samples.poses[rows].double(), outline.new_ones(len(rows), 1)], dim=1)
    ridge = 1e-5 * len(rows) * torch.eye(causes.shape[1])
    effect = torch.linalg.solve(causes.T @ causes + ridge, causes.T @ shown.goal.double())[: outline.shape[1]]

    pose = batch.observation.state if batch.pose is None else batch.pose
    noise, goal = fixed_noise(policy, batch), pose + (batch.goal - pose)[partners(len(pose))]
    before, after = (_outline(policy.sample(batch.observation, noise, aim)) for aim in (batch.goal, goal))
    asked = (goal - batch.goal).cpu().double()
    return Check(
        "follows_goal", float(((after - before) @ effect * asked).sum() / asked.square().sum().clamp(min=1e-12))
    )


@torch.no_grad()
def check_health(policy: Policy, batch: Batch, samples: Samples) -> list[Check]:
    """Those that apply to the stage that the policy is in. It is left in eval mode."""
    sees = policy.eval().stage.expert_sees
    if Source.GOAL in sees:
        return [_goal_check(policy, batch, samples)]
    return _latent_checks(policy, batch) if Source.LATENTS in sees else []
