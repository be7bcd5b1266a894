"""Whether each link of the method carries what it should. Every check holds the sampling noise fixed."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from robolit.data.samples import Samples
from robolit.method import Batch, Observation, Policy, Source
from robolit.training.batches import plain_batch
from robolit.training.held_out import measure

SAMPLES, AT_ONCE = 16, 4  # The same on every machine, so that training and `inspect` give the same figures.
FITTED_FRAMES = 4096


@dataclass(frozen=True)
class Criterion:
    """What a check claims, the limit that its figure must reach, and what to do if it does not."""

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
    "finds_goal": Criterion(
        "the decoded goal is nearer than the present pose",
        1.0,
        "Train Stage 2 for longer, record more episodes, or raise --pose-weight.",
        at_most=True,
    ),
    "follows_goal": Criterion(
        "Stage 1 follows a moved goal", 0.3, "Raise --stage1-steps, or record more varied motions."
    ),
}


@dataclass(frozen=True)
class Check:
    """One of `CRITERIA`, measured."""

    name: str
    figure: float

    @property
    def passed(self) -> bool:
        """Whether the figure is within its limit."""
        criterion = CRITERIA[self.name]
        return self.figure <= criterion.limit if criterion.at_most else self.figure >= criterion.limit

    def __str__(self) -> str:
        criterion = CRITERIA[self.name]
        figure = f"{self.figure:.2f}; needs at {'most' if criterion.at_most else 'least'} {criterion.limit:g}"
        remedy = f" {criterion.remedy}" * (not self.passed)
        return f"{'pass' if self.passed else 'FAIL'}: {criterion.claim} ({figure}).{remedy}"


def rms(values: Tensor) -> float:
    """The root mean square of all of the numbers."""
    return values.float().square().mean().sqrt().item()


def partners(count: int) -> Tensor:
    """For each sample, another."""
    order = torch.randperm(count, generator=torch.Generator().manual_seed(0))
    return order.roll(1)[order.argsort()]


def fixed_noise(policy: Policy, batch: Batch) -> Tensor:
    """Sampling noise for a batch, the same every time."""
    shape = (len(batch.actions), *policy.host.noise_shape)
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(batch.actions.device)


def unrelated(actions: Tensor) -> float:
    """How much the chunks of two different moments differ: the unit in which a chunk's change is given."""
    return max(2**0.5 * rms(actions - actions.mean(dim=0)), 1e-6)


def _with_images_of(observation: Observation, others: Tensor) -> Observation:
    parts = (observation.images, observation.encoded_images, observation.present, observation.past_images)
    images, encoded, present, past = ({camera: x[others] for camera, x in part.items()} for part in parts)
    return replace(observation, images=images, encoded_images=encoded, present=present, past_images=past)


@contextmanager
def _latents_forced(policy: Policy, latents: list[Tensor]) -> Iterator[None]:
    assert policy.interface
    with policy.interface.register_forward_hook(lambda *_: latents):
        yield


def _changes(policy: Policy, batch: Batch) -> list[float]:
    """How far things move when each sample gets another's images or latents."""
    seen, noise, others = batch.observation, fixed_noise(policy, batch), partners(len(batch.actions))
    if encoder := policy.host.frame_encoder():  # type: ignore[operator]
        # Once, for all four passes.
        seen = replace(seen, images={}, encoded_images={name: encoder(x).float() for name, x in seen.images.items()})
    swapped = _with_images_of(seen, others)
    conditioning, _, latents = policy.condition(seen, None)
    chunk = policy.host.sample(conditioning, noise)
    with _latents_forced(policy, latents):
        leak = rms(policy.sample(swapped, noise) - chunk)
    with _latents_forced(policy, [layer[others] for layer in latents]):
        use = rms(policy.sample(seen, noise) - chunk)
    conditioning, _, misled = policy.condition(swapped, None)
    if policy.pose_decoder:
        return [leak, use, rms(policy.pose_decoder(misled[-1]) - policy.pose_decoder(latents[-1]))]
    return [leak, use, rms(policy.host.sample(conditioning, noise) - chunk)]


def _latent_checks(policy: Policy, batches: list[Batch]) -> list[Check]:
    leak, use, sight = map(rms, torch.tensor([_changes(policy, batch) for batch in batches]).T)
    unit = unrelated(torch.cat([batch.actions for batch in batches]))
    ahead = max(rms(torch.cat([batch.goal - batch.pose for batch in batches])), 1e-6)  # type: ignore[operator]
    sight /= ahead if policy.pose_decoder else unit
    return [Check("firewall", leak / unit), Check("uses_latents", use / unit), Check("uses_image", sight)]


def _outline(chunks: Tensor) -> Tensor:
    """Enough to tell where a chunk leads, whether its actions are moves or places."""
    return torch.cat([chunks.mean(dim=1), chunks[:, -1]], dim=1).cpu().double()


def _goal_check(policy: Policy, batch: Batch, samples: Samples) -> Check:
    """Each sample is told to go where another went. A linear fit to the demonstrations says where its chunk leads."""
    rows = samples.goal_valid.nonzero()[:, 0].numpy()
    rows = rows[:: len(rows) // FITTED_FRAMES + 1]
    shown = plain_batch(policy, samples, rows, {})
    assert shown.pose is not None
    outline = _outline(shown.actions)
    causes = torch.cat([outline, shown.pose.cpu().double(), outline.new_ones(len(rows), 1)], dim=1)
    ridge = 1e-5 * len(rows) * torch.eye(causes.shape[1])
    effect = torch.linalg.solve(causes.T @ causes + ridge, causes.T @ shown.goal.cpu().double())[: outline.shape[1]]

    pose = batch.observation.state if batch.pose is None else batch.pose
    noise, goal = fixed_noise(policy, batch), pose + (batch.goal - pose)[partners(len(pose))]
    before, after = (_outline(policy.sample(batch.observation, noise, aim)) for aim in (batch.goal, goal))
    asked = (goal - batch.goal).cpu().double()
    return Check(
        "follows_goal", float(((after - before) @ effect * asked).sum() / asked.square().sum().clamp(min=1e-12))
    )


@torch.no_grad()
def check_health(policy: Policy, samples: Samples, held_out: dict[str, float]) -> list[Check]:
    """The checks that apply to the stage that the policy is in. It is left in eval mode.

    Args:
        policy: On its device.
        samples: They are made on frames from all over its held-out episodes or, without any, the others.
        held_out: What `measure` gave for these weights on those episodes, if it is known.
    """
    sees, checks = policy.eval().stage.expert_sees, []
    usable = samples.goal_valid.numpy()
    rows = np.flatnonzero(usable & samples.is_held_out if (usable & samples.is_held_out).sum() > 1 else usable)
    rows = rows[np.linspace(0, len(rows) - 1, SAMPLES).round().astype(int)]
    if Source.GOAL in sees:
        return [_goal_check(policy, plain_batch(policy, samples, rows, {}), samples)]
    if Source.LATENTS not in sees and not policy.stage.pose_loss:
        return []
    distinct, places = np.unique(rows, return_inverse=True)
    frames = samples.frames(distinct, policy.history) if policy.stage.images else {}
    groups = places.reshape(AT_ONCE, -1).T  # A group's frames lie far apart.
    batches = [plain_batch(policy, samples, distinct[x], {name: frames[name][x] for name in frames}) for x in groups]
    if Source.LATENTS in sees:
        checks += _latent_checks(policy, batches)
    if policy.stage.pose_loss:
        errors = held_out if "pose_error" in held_out else measure(policy, batches)
        checks.append(Check("finds_goal", errors["pose_error"] / max(errors["copy_state_error"], 1e-12)))
    return checks
