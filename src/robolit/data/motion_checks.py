"""What the recorded numbers say about the robot's motion."""

from itertools import combinations

import numpy as np

from robolit.data.findings import Findings, some
from robolit.data.lerobot.dataset import Channels, Dataset
from robolit.data.motion import Motion, motions, parked
from robolit.data.units import GRIPPER, joint_columns, possible_units

OTHER_SCALE = 20  # Degrees are 57 times radians, and the next pair of units is further apart.


def _parts(dataset: Dataset) -> dict[str, Channels]:
    return {
        "state": Channels(dataset.state_names, dataset.states),
        "action": Channels(dataset.action_names, dataset.actions),
    }


def _sizes(channels: Channels) -> dict[str, float]:
    """Of each channel that moves."""
    sizes = np.percentile(np.abs(channels.values), 98, axis=0)
    return {
        name: x
        for name, x, still in zip(channels.names, sizes, parked(channels.values), strict=True)
        if x and not still
    }


def _check_units(sources: list[Dataset], findings: Findings) -> None:
    fix = "Convert one of them, or train on each alone."
    known = [(x.root, *possible_units(x, joint_columns(x.state_names))) for x in sources]
    for (one, ours, why), (other, theirs, why_not) in combinations(known, 2):
        if ours and theirs and not set(ours) & set(theirs):
            findings.errors.append(
                f"The joints of {one} and {other} are in different units: {' or '.join(ours)} ({why}), and "
                f"{' or '.join(theirs)} ({why_not}). {fix}"
            )
            return
    for part in ("state", "action"):
        for (one, first), (other, second) in combinations([(x.root, _sizes(_parts(x)[part])) for x in sources], 2):
            ratios = {name: first[name] / second[name] for name in first if name in second}
            if apart := [name for name, ratio in ratios.items() if max(ratio, 1 / ratio) > OTHER_SCALE]:
                # One or two channels may only have been used less.
                sure = len(apart) >= min(3, len(ratios)) or any(map(GRIPPER.search, apart))
                (findings.errors if sure else findings.warnings).append(
                    f"The {part} of {one} and {other} {'is' if sure else 'may be'} in different units: {some(apart)} "
                    f"differ in size by over {OTHER_SCALE} times. {fix}"
                )


def _jump(dataset: Dataset, label: str, motion: Motion) -> str:
    rows = np.flatnonzero(motion.jumps)
    row = rows[np.abs(motion.values[rows] - motion.values[rows - 1]).argmax()]
    episode = next(episode for episode in dataset.episodes if row in episode.rows)
    cause = "a glitch" if motion.glitches[row - 1 : row + 1].any() else "a wrap at its encoder's seam, or a stall"
    others = f" It jumps {len(rows):,} times in all." * (len(rows) > 2)
    return (
        f"{label} jumps from {motion.values[row - 1]:.4g} to {motion.values[row]:.4g} in episode {episode.index}, "
        f"frame {row - episode.rows.start} of {dataset.root}, and otherwise moves by at most {motion.step:.3g}: "
        f"it looks like {cause}.{others} A robot's limits leave that out, but a policy would learn it."
    )


def check_motion(sources: list[Dataset], dataset: Dataset, findings: Findings) -> None:
    """Notes constant channels, jumps, and sources in different units. `dataset` is all of `sources` joined."""
    if not (np.isfinite(dataset.states).all() and np.isfinite(dataset.actions).all()):
        return  # Reading has noted it.
    for part, (names, values) in _parts(dataset).items():
        constant = [name for name, still in zip(names, parked(values), strict=True) if still]
        if part == "action" and len(constant) == len(names):
            findings.errors.append("The action is constant, so there is nothing to learn. Name another with --action.")
        elif constant:
            findings.warnings.append(f"These channels of the {part} are constant: {', '.join(constant)}.")
    if len(sources) > 1:
        _check_units(sources, findings)
    for source in sources:
        for (part, channels), found in zip(_parts(source).items(), motions(source), strict=True):
            for name, motion in zip(channels.names, found, strict=True):
                if motion.jumps.any():
                    findings.warnings.append(_jump(source, f"In the {part}, {name}", motion))
