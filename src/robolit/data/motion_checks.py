"""What the recorded numbers say about the robot's motion."""

import numpy as np

from robolit.data.findings import Findings
from robolit.data.lerobot.dataset import Dataset


def check_motion(sources: list[Dataset], dataset: Dataset, findings: Findings) -> None:
    """Notes what is wrong with the channels of `dataset`, which is all of `sources` joined."""
    parts = (("state", dataset.state_names, dataset.states), ("action", dataset.action_names, dataset.actions))
    for part, names, values in parts:
        constant = [name for name, span in zip(names, np.ptp(values, axis=0), strict=True) if span == 0]
        if part == "action" and len(constant) == len(names):
            findings.errors.append("The action is constant, so there is nothing to learn. Name another with --action.")
        elif constant:
            findings.warnings.append(f"These channels of the {part} are constant: {', '.join(constant)}.")
