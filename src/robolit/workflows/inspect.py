"""Looks into one run, or a few side by side, on the same frames."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from robolit.analysis.inspection.inspected_run import InspectedCheckpoint, InspectedRun, samples_for
from robolit.analysis.inspection.offline import Measured, measure, spread
from robolit.analysis.inspection.playback import Probe, play_back
from robolit.analysis.inspection.report import Inspection
from robolit.data.config import DataOptions
from robolit.data.samples import Samples
from robolit.data.validation import Sources
from robolit.errors import RobolitError, UnknownInstruction, require_at_least
from robolit.options import converted, hints, listed
from robolit.policy.acting import ActingPolicy
from robolit.policy.loading import load
from robolit.policy.run import MANIFEST, Run
from robolit.policy.trained import TrainedPolicy
from robolit.progress import note
from robolit.workflows.eval_policies import identity_of
from robolit.workflows.rollouts import roll_out

MAX_RUNS, MAX_SAMPLES, MAX_SCENES = 4, 1024, 8


type Subject = InspectedRun | InspectedCheckpoint


def _subject(name: str, policy: ActingPolicy, data: Sources, options: dict[str, Any], trusted: bool) -> Subject:
    if not isinstance(policy, TrainedPolicy):
        return InspectedCheckpoint.of(name, policy, data, options)
    folder = policy.checkpoint.folder
    run = Run(folder.parent.parent if (folder.parent.parent / MANIFEST).exists() else folder)
    samples = samples_for(policy.checkpoint, run, data, options, trusted)
    return InspectedRun(name, run, policy.checkpoint, policy.model, policy.host, samples)


def _rows(subjects: list[Subject], count: int) -> tuple[np.ndarray, str]:
    """Frames that have a goal for every run, and where they come from."""
    episodes = subjects[0].samples.dataset.episodes
    has_goal = np.all([subject.samples.goal_valid.numpy() for subject in subjects], axis=0)
    unseen = set.intersection(*(subject.unseen() for subject in subjects))
    chosen = [x for x in episodes if x.index in unseen and has_goal[x.rows].sum() > 1]
    kind = "held-out episodes" if any(isinstance(subject, InspectedRun) for subject in subjects) else "episodes"
    if not all(subject.knows_the_dataset for subject in subjects):
        kind = "episodes of a dataset that is not the one trained on; any that it shares flatter the figures"
    if not chosen:
        chosen, kind = episodes, "episodes that were trained on, since none was held out; this flatters the figures"
    rows = np.concatenate([episode.rows for episode in chosen])
    rows = spread(rows[has_goal[rows]], count)
    return rows, f"Measured on {len(rows)} frames of {len(chosen)} {kind}."


def _measure_ours(
    subject: InspectedRun, policy: TrainedPolicy, rows: np.ndarray, scenes: int, other: str | None, notes: list[str]
) -> Measured:
    measured = measure(subject, rows, other)
    if scenes and policy.config.origin:
        try:
            measured.figures["rollouts"] = roll_out(policy, scenes)
        except RobolitError as error:  # The rest needs no simulator.
            notes.append(f"{subject.name} was not played in closed loop. {error}")
    if subject.cameras and not measured.looks:
        notes.append(f"The attention of {subject.name}'s host could not be read.")
    if subject.policy.goal_encoder and "follows_goal" not in measured.figures["health"]:
        notes.append(f"The Stage 1 of {subject.name} is not beside its checkpoint, so it was not checked.")
    return measured


def _add_actions(measured: Measured, policy: ActingPolicy, samples: Samples, rows: np.ndarray) -> None:
    probe = Probe(policy, samples, rows)
    if "chunk_change" not in measured.figures:
        measured.figures |= probe.under_edits()
    measured.playback = play_back(policy, samples, next(x for x in samples.dataset.episodes if rows[0] in x.rows))
    measured.figures["camera_dependence"] = probe.camera_dependence()
    measured.figures |= measured.playback.figures() if measured.playback else {}


def inspect(
    *runs: str | Path | Sequence[str | Path],
    data: Sources,
    out: str | Path | None = None,
    samples: int = 48,
    scenes: int = 3,
    other_instruction: str | None = None,
    device: str | None = None,
    trust_code: bool = False,
    **options: Any,
) -> Inspection:
    """Measures what up to four runs look at and depend on, without a robot.

    Args:
        runs: Runs, checkpoint folders of ours or of LeRobot's, or Hub ids.
        data: The datasets that they were trained on, or others of the same robot.
        out: Where to write the report (.html) or its figures (.json).
        samples: Held-out frames to measure on.
        scenes: For a run trained in a simulator, scenes to play under every edit.
        other_instruction: What to tell it instead. Default: the dataset's next instruction.
        device: Default: a GPU if there is one.
        trust_code: Lets a run import the outside host or goal that it names.
        options: Fields of `DataOptions`, where they differ from those that a run was trained with.
    """
    paths = listed(*runs)
    require_at_least(2, samples=samples)
    require_at_least(0, scenes=scenes)
    options = converted(options, hints(DataOptions))
    if not 0 < len(paths) <= MAX_RUNS or samples > MAX_SAMPLES or scenes > MAX_SCENES:
        raise RobolitError(
            f"Name 1 to {MAX_RUNS} runs, with at most {MAX_SAMPLES} --samples and {MAX_SCENES} --scenes."
        )
    if out and Path(out).suffix.lower() not in (".html", ".json"):
        raise RobolitError(f"--out must end in .html, for the report, or .json, for its figures. It is {out}.")
    policies = [load(path, device=device, trust_code=trust_code, data=data) for path in paths]
    names = [identity_of(policy)["name"] for policy in policies]
    names = [f"{name} ({number})" if names.count(name) > 1 else name for number, name in enumerate(names, start=1)]
    subjects = [_subject(name, policy, data, options, trust_code) for name, policy in zip(names, policies, strict=True)]
    rows, source = _rows(subjects, samples)
    notes, found = [source, "A change of 1 is as large as the difference between two unrelated moments' chunks."], {}
    for subject, policy in zip(subjects, policies, strict=True):
        note(f"Inspecting {subject.name}, on {len(rows)} frames")
        if isinstance(subject, InspectedRun):
            measured = _measure_ours(subject, policy, rows, scenes, other_instruction, notes)  # type: ignore[arg-type]
        else:
            empty: dict[str, Any] = {name: {} for name in ("held_out", "attention_shift", "goal_error", "health")}
            measured = Measured(empty, [], [])
            notes.append(f"{subject.name} may have been trained on these episodes, which would flatter its figures.")
        try:
            _add_actions(measured, policy, subject.samples, rows)
        except UnknownInstruction as error:
            notes.append(f"The actions of {subject.name} were not played back. {error}")
        measured.figures["id"], found[subject.name] = identity_of(policy)["id"], measured
    if not other_instruction and len(set(subjects[0].samples.dataset.instructions)) < 2:
        notes.append("The dataset has one instruction. Pass --other-instruction to try another.")
    inspection = Inspection(found, notes, subjects[0].samples.dataset.origin.get("simulator"))
    if out:
        inspection.save(Path(out).expanduser())
    return inspection
