"""Loads any policy that can act on a robot: a run of ours, or a LeRobot checkpoint."""

from collections.abc import Sequence
from pathlib import Path

from robolit.errors import RobolitError
from robolit.hosts import TrainableHost
from robolit.hub import folder_or_download
from robolit.policy.acting import ActingPolicy
from robolit.policy.checkpoint import CONFIG
from robolit.policy.run import find_checkpoint
from robolit.policy.trained import TrainedPolicy
from robolit.storage import read_json

# Where the policy is in a checkpoint of lerobot-train's, and in its output folder.
_INSIDE = (".", "pretrained_model", "checkpoints/last/pretrained_model")


def lerobot_checkpoint(folder: Path, checkpoint: int | None = None) -> Path | None:
    """The LeRobot policy's own folder, or None if `folder` holds a run of ours, or neither."""
    found = next((folder / inside for inside in _INSIDE if (folder / inside / CONFIG).exists()), None)
    if found is None or "robolit" in read_json(found / CONFIG):
        return None
    if checkpoint is not None:
        raise RobolitError("--checkpoint chooses among the checkpoints in a folder made by `robolit train`.")
    return found


def load(
    run: str | Path,
    *,
    checkpoint: int | None = None,
    device: str | None = None,
    trust_code: bool = False,
    data: str | Path | Sequence[str | Path] = (),
) -> ActingPolicy:
    """Loads a trained policy.

    Args:
        run: A run of ours, a checkpoint's folder of ours or of LeRobot's, or a Hub id.
        checkpoint: The step of the run's checkpoint. Default: the latest.
        device: Default: a GPU if there is one.
        trust_code: Lets it import outside code that is neither registered nor imported already.
        data: For a LeRobot checkpoint, the datasets that it was trained on. They give its rate, its channels' names
            and its limits of motion, which a robot needs and which it does not store.
    """
    folder = folder_or_download(run, "model")
    if theirs := lerobot_checkpoint(folder, checkpoint):
        from robolit.policy.lerobot_checkpoint import LeRobotCheckpoint

        return LeRobotCheckpoint(theirs, device or TrainableHost.best_device(), trust_code, data)
    return TrainedPolicy(find_checkpoint(folder, checkpoint), device, trust_code)
