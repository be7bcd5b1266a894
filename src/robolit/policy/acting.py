"""What every policy that is ready for a robot offers, whether robolit or LeRobot trained it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from robolit.data.limits import Limits
from robolit.errors import RobolitError, unknown
from robolit.policy.blending import Blender
from robolit.policy.protocol import Query

ASPECT_TOLERANCE = 0.02


class ActingPolicy(ABC):
    """A loaded policy, which takes and gives numbers in its dataset's units.

    Attributes:
        config: Gives its `image_sizes`, `state_names`, `horizon`, `execute_steps`, `fps` and `limits`.
        has_memory: Whether it must be shown every step. It then gives one action at a time.
        history: The steps that `predict_batch` wants in each query's `past`.
    """

    config: Any
    has_memory = False
    history = 0
    _steps = 0

    @abstractmethod
    def predict_batch(self, queries: Sequence[Query]) -> np.ndarray:
        """(queries, horizon, action size) actions."""

    @property
    @abstractmethod
    def limits(self) -> Limits:
        """How far and how fast its demonstrations moved."""

    @property
    def cameras(self) -> tuple[str, ...]:
        """Those that it looks at."""
        return tuple(self.config.image_sizes)

    @property
    def stepwise(self) -> bool:
        """Whether `predict` and `answer` must be called at every step, and give one action each time."""
        return self.has_memory

    def answer(self, query: Query) -> np.ndarray:
        """The next actions, for a caller that keeps nothing of the episode but its `slot` and `step`."""
        return self.predict_batch([query])[0]

    def predict(
        self, images: Mapping[str, ArrayLike | None], state: ArrayLike, instruction: str, seed: int | None = None
    ) -> np.ndarray:
        """The next (horizon, action size) actions, or (1, action size) if the policy is `stepwise`.

        Args:
            images: By camera, RGB bytes of shape (height, width, 3), or None for a camera that is absent.
            state: Shape (state size,).
            instruction: The task, in words.
            seed: Fixes the sampling noise.
        """
        chunk = self.answer(Query(images, state, instruction, seed, step=self._steps))
        self._steps += self.stepwise
        return chunk

    def reset(self) -> None:
        """Begins a new episode for `predict`. Only a `stepwise` policy needs this."""
        self._steps = 0

    def forget(self, slot: int) -> None:
        """Frees what it remembers of the episode in a `Query.slot`."""
        return None

    def blender(self) -> Blender:
        """A new episode's, for its target positions."""
        limits = self.config.limits
        return Blender([lead is not None for lead in limits.lead] if limits else [False], self.config.fps or 1)

    def understand(self, instruction: str) -> str:
        """The instruction as the policy takes it."""
        if not isinstance(instruction, str):
            raise RobolitError(f"The instruction must be text, not {instruction!r}.")
        return instruction

    def _usual_look(self) -> tuple[ArrayLike, str]:
        return np.zeros(len(self.config.state_names)), "wait"

    def require_cameras_left(self, absent: Sequence[str]) -> None:
        """Refuses to do without cameras that it does not have, or without all of them."""
        for name in set(absent) - self.config.image_sizes.keys():
            raise unknown("camera", name, self.config.image_sizes)
        if self.cameras and set(self.cameras) <= set(absent):
            raise RobolitError(f"The policy needs at least one of its cameras: {', '.join(self.cameras)}.")

    def warm_up(
        self,
        absent: Sequence[str] = (),
        instruction: str | None = None,
        sizes: Mapping[str, Sequence[int]] | None = None,
    ) -> None:
        """One prediction on black images. The first is slow, and shows what would fail."""
        self.require_cameras_left(absent)
        state, usual = self._usual_look()
        images = {
            name: np.zeros((*size, 3), np.uint8) for name, size in {**self.config.image_sizes, **(sizes or {})}.items()
        }
        self.predict({**images, **dict.fromkeys(absent)}, state, usual if instruction is None else instruction, seed=0)
        self.reset()

    def _require_proportions(self, camera: str, frame: Tensor) -> None:
        (height, width), trained = frame.shape[-2:], self.config.image_sizes[camera]
        if not min(height, width) or abs(width * trained[0] / (height * trained[1]) - 1) > ASPECT_TOLERANCE:
            raise RobolitError(
                f"The image from {camera} is {height} high and {width} wide, but the policy was trained on "
                f"{trained[0]} by {trained[1]}. Any size will do, in those proportions."
            )

    def _state(self, state: ArrayLike) -> np.ndarray:
        values, names = np.asarray(state), self.config.state_names
        if values.shape != (len(names),) or values.dtype.kind not in "fiu":
            raise RobolitError(
                f"The state must be {len(names)} numbers ({', '.join(names)}), not {values.dtype} {values.shape}."
            )
        if not np.isfinite(values).all():
            raise RobolitError(f"The state is not finite: {values.tolist()}.")
        return values

    def _frames(self, images: Mapping[str, ArrayLike | None]) -> dict[str, Tensor]:
        if not self.cameras:
            return {}
        for name in images.keys() - set(self.cameras):
            raise unknown("camera", name, self.cameras)
        frames = {}
        for name in self.cameras:
            if name not in images:
                raise RobolitError(f"No image from the camera {name}. If it is absent, give None for it.")
            if images[name] is None:
                continue
            image = np.asarray(images[name])
            if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3:
                raise RobolitError(
                    f"The image from {name} must be RGB uint8 of shape (height, width, 3), "
                    f"not {image.dtype} of shape {image.shape}."
                )
            frames[name] = torch.from_numpy(image.copy()).permute(2, 0, 1)
        return frames
