"""A LeRobot checkpoint, such as an ACT, with all that serving it or trying it on a robot takes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from torch.nn.functional import interpolate

from robolit.data.config import DataOptions
from robolit.data.limits import Limits
from robolit.data.validation import Sources, validate_dataset
from robolit.errors import RobolitError
from robolit.policy.acting import ActingPolicy
from robolit.policy.lerobot_policy import LeRobotPolicy
from robolit.policy.protocol import Query


@dataclass(frozen=True)
class RobotDescription:
    """The fields of a `PolicyConfig` that a robot needs. Without the dataset, the last two are not known."""

    image_sizes: dict[str, tuple[int, ...]]
    state_names: list[str]
    horizon: int
    execute_steps: int
    fps: float | None = None
    limits: Limits | None = None


class LeRobotCheckpoint(ActingPolicy):
    """It acts through its own processors. `data` are the datasets that it was trained on, if they are at hand."""

    config: RobotDescription

    def __init__(self, folder: Path, device: str, trust_code: bool = False, data: Sources = ()) -> None:
        self.folder, self.lerobot = folder, LeRobotPolicy(folder, device, None, trust_code)
        theirs, self.has_memory = self.lerobot.config, self.lerobot.has_memory
        if not theirs.robot_state_feature:
            raise RobolitError(f"{folder} reads no observation.state, so nothing says where the robot is.")
        sizes = (theirs.robot_state_feature.shape[0], theirs.action_feature.shape[0])
        horizon = 1 if self.has_memory else getattr(theirs, "chunk_size", self.lerobot.execute_steps)
        names = [f"state[{index}]" for index in range(sizes[0])]
        self.config = RobotDescription(self.lerobot.cameras, names, horizon, min(horizon, self.lerobot.execute_steps))
        if data:
            found = validate_dataset(data, DataOptions(goal="joints"), lambda _: 1, with_images=False)
            found.findings.require_none()
            dataset = found.dataset
            assert dataset and found.goal
            if (recorded := (len(dataset.state_names), len(dataset.action_names))) != sizes:
                raise RobolitError(f"The state and the action of {folder} have {sizes} numbers; --data has {recorded}.")
            limits = Limits.of(dataset, found.goal.units)
            self.config = replace(self.config, state_names=dataset.state_names, fps=dataset.fps, limits=limits)

    @property
    def limits(self) -> Limits:
        if not self.config.limits:
            raise RobolitError(
                f"{self.folder} is a LeRobot checkpoint, which stores neither its rate nor how far its demonstrations "
                "moved. Name the dataset that it was trained on with --data."
            )
        return self.config.limits

    def require_cameras_left(self, absent: Sequence[str]) -> None:
        if absent:
            raise RobolitError(f"{self.folder} is a LeRobot checkpoint, which cannot do without a camera.")

    def forget(self, slot: int) -> None:
        self.lerobot.forget(slot)

    def _checked(self, query: Query) -> Query:
        frames, images = self._frames(query.images), {}
        self.require_cameras_left([name for name in self.cameras if name not in frames])
        for name, frame in frames.items():
            self._require_proportions(name, frame)
            if frame.shape[1:] != (size := self.config.image_sizes[name]):
                frame = interpolate(frame[None], size, mode="bilinear", antialias=True)[0]
            images[name] = frame.permute(1, 2, 0).numpy()
        state = self._state(query.state).astype(np.float32)
        return replace(query, images=images, state=state, instruction=self.understand(query.instruction))

    def predict_batch(self, queries: Sequence[Query]) -> np.ndarray:
        actions = np.stack(self.lerobot.predict_batch([self._checked(query) for query in queries]))
        if not np.isfinite(actions).all():
            raise RobolitError("The policy's actions are not finite. Is the state in the units of its dataset?")
        return actions
