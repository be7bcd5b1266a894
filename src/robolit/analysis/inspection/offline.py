"""All that can be measured of one run without a robot."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from robolit.analysis.inspection import attention, edits
from robolit.analysis.inspection.edit_names import INSTRUCTION
from robolit.analysis.inspection.inspected_run import InspectedRun
from robolit.analysis.inspection.playback import Playback
from robolit.evaluation.contract import CLEAN
from robolit.method import Batch
from robolit.storage import read_lines
from robolit.training import health
from robolit.training.start import finished_stage1

AT_ONCE = 16
FILMED_FRAMES = 48


@dataclass(frozen=True)
class Film:
    """One episode, in physical units."""

    frames: dict[str, Tensor]
    names: list[str]
    poses: np.ndarray
    goals: np.ndarray
    decoded: np.ndarray


@dataclass
class Measured:
    """One run's figures, health checks, lines of metrics and pictures."""

    figures: dict[str, Any]  # as JSON
    checks: list[health.Check]
    curves: list[dict[str, Any]]
    # By edit, then camera: one frame as the policy saw it, and its attention.
    looks: dict[str, dict[str, tuple[Tensor, Tensor | None]]] = field(default_factory=dict)
    film: Film | None = None
    playback: Playback | None = None


def spread(rows: np.ndarray, count: int) -> np.ndarray:
    """At most `count` of the rows, evenly spaced."""
    return np.unique(rows[np.linspace(0, len(rows) - 1, count).round().astype(int)])


def _batches(subject: InspectedRun, rows: np.ndarray, frames: dict[str, Tensor], edit: str) -> Iterator[Batch]:
    for first in range(0, len(rows), AT_ONCE):
        part = slice(first, first + AT_ONCE)
        yield subject.batch(rows[part], edits.edited(edit, {name: x[part] for name, x in frames.items()}))


def _respond(
    subject: InspectedRun, batches: Iterator[Batch], renamed: dict[str, str]
) -> tuple[Tensor, dict[str, Tensor]]:
    answers = []
    for batch in batches:
        seen = replace(batch.observation, instructions=[renamed.get(x, x) for x in batch.observation.instructions])
        answers.append(attention.sample_with_attention(subject.policy, seen, health.fixed_noise(subject.policy, batch)))
    chunks, maps = zip(*answers, strict=True)
    return torch.cat(chunks).cpu(), {name: torch.cat([part[name] for part in maps]).cpu() for name in maps[0]}


def _counterfactuals(
    subject: InspectedRun, rows: np.ndarray, frames: dict[str, Tensor], other: str | None, into: Measured
) -> None:
    known = list(dict.fromkeys(subject.samples.dataset.instructions))
    others = dict.fromkeys(known, other) if other else dict(zip(known, known[1:] + known[:1], strict=True))
    names = [CLEAN, *edits.harmless(subject.cameras), *[INSTRUCTION] * bool(other or known[1:])]
    demonstrated = subject.batch(rows, {}).actions.cpu()
    unit, shown = health.unrelated(demonstrated), slice(0, 1)
    for name in names:
        chunks, maps = _respond(subject, _batches(subject, rows, frames, name), others if name == INSTRUCTION else {})
        if name != INSTRUCTION:
            into.figures["chunk_error"][name] = health.rms(chunks - demonstrated) / unit
        if name == CLEAN:
            clean, clean_maps = chunks, maps
        else:
            into.figures["chunk_change"][name] = health.rms(chunks - clean) / unit
            into.figures["attention_shift"] |= (
                {name: attention.distance(maps, clean_maps).mean().item()} if maps else {}
            )
        if maps:
            seen = next(_batches(subject, rows[shown], {key: x[shown] for key, x in frames.items()}, name)).observation
            into.looks[name] = {
                key: (x[0].cpu(), maps[key][0] if key in maps else None) for key, x in seen.images.items()
            }


def _goals(subject: InspectedRun, rows: np.ndarray, frames: dict[str, Tensor]) -> Film:
    config, policy, decoded = subject.checkpoint.config, subject.policy, []
    for batch in _batches(subject, rows, frames, CLEAN):
        decoded.append(policy.decode_goal(*policy.condition(batch.observation, None)[1:]).cpu())
    frames = {camera: x[:, -1] if policy.history else x for camera, x in frames.items()}
    if (frame := config.hand_frame) and (hand := subject.samples.hand):
        ahead = (frame.positions(goal, hand, rows) for goal in (subject.batch(rows, {}).goal, torch.cat(decoded)))
        return Film(frames, list("xyz"), hand.position[rows], *ahead)
    restore = (config.goal_range or config.state_range).restore
    values = (subject.samples.poses[rows], subject.samples.goals[rows], torch.cat(decoded))
    names = list(config.goal_names or config.state_names)
    names = [f"{name}[{index}]" if names.count(name) > 1 else name for index, name in enumerate(names)]
    return Film(frames, names, *(restore(x.numpy()) for x in values))


def _health(subject: InspectedRun, held_out: dict[str, float]) -> list[health.Check]:
    checks = health.check_health(subject.policy, subject.samples, held_out if subject.knows_the_dataset else {})
    if subject.policy.goal_encoder and (checkpoint := finished_stage1(subject.folder)):
        first = checkpoint.restore()[0].to(next(subject.policy.parameters()).device)
        first.enter(1)
        checks += health.check_health(first, subject.samples, {})
    return checks


@torch.no_grad()
def measure(subject: InspectedRun, rows: np.ndarray, other_instruction: str | None) -> Measured:
    """On rising rows, all of which have a goal. Pictures are of the first, and of its episode."""
    held_out = subject.run.last_held_out(subject.checkpoint.training["step"])
    checks, frames = _health(subject, held_out), subject.frames(rows)
    figures = {"run": str(subject.folder), "parameters": subject.parameters(), "held_out": held_out}
    figures |= {"chunk_change": {}, "chunk_error": {}, "attention_shift": {}, "goal_error": {}}
    figures["health"] = {
        x.name: {"figure": x.figure, "passed": x.passed, **vars(health.CRITERIA[x.name])} for x in checks
    }
    found = Measured(figures, checks, read_lines(subject.run.metrics))
    _counterfactuals(subject, rows, frames, other_instruction, found)
    if subject.policy.pose_decoder:
        goals = _goals(subject, rows, frames)
        errors = (np.abs(guess - goals.goals).mean(axis=0).tolist() for guess in (goals.decoded, goals.poses))
        for name, decoded, copied in zip(goals.names, *errors, strict=True):
            found.figures["goal_error"][name] = {"decoded": decoded, "copied": copied}
        episode = np.array(subject.episode_at(rows[0]).rows)
        filmed = spread(episode[subject.samples.goal_valid[episode].numpy()], FILMED_FRAMES)
        found.film = _goals(subject, filmed, subject.frames(filmed))
    return found
