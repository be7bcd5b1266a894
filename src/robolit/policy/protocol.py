"""How any policy that can act is asked to: ours, LeRobot's or a function. Imports no torch."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True)
class Query:
    """One observation, for which a policy is to give actions.

    Attributes:
        images: By camera, RGB bytes of shape (height, width, 3), or None for a camera that is absent.
        state: Shape (state size,), in the robot's units.
        instruction: The task, in words.
        seed: Fixes the policy's sampling noise.
        slot: For a policy with a memory, which of the episodes in progress this is.
        step: The steps taken so far in that episode. Zero starts a new one.
        past: For a policy with a history, the steps just before, oldest first. The first stands in for any missing.
    """

    images: Mapping[str, ArrayLike | None]
    state: ArrayLike
    instruction: str
    seed: int | None = None
    slot: int = 0
    step: int = 0
    past: Sequence["Query"] = ()


@dataclass(frozen=True)
class EvalPolicy:
    """A policy that can act, and what is known of it. None stands for what is not known.

    Attributes:
        predict_batch: For each query, a chunk of shape (steps, action size) in the robot's units.
        cameras: Those that it looks at, or None for whichever there are.
        execute_steps: The actions executed of each chunk.
        has_memory: Whether it must be asked at every step, and so keeps its own queue of actions.
        identity: Stored with its results: its `name`, the `id` that shards share and the `family` that seeds share.
        image_size: The height and width that it was trained on, in pixels.
        state_size: The numbers in a state.
        action_size: The numbers in an action.
        fps: The rate that it was trained at, in Hz.
        origin: The `simulator` and the `render` that its dataset came from.
        instructions: Those that it was trained on.
        history: The steps that it wants in each query's `past`.
    """

    predict_batch: Callable[[Sequence[Query]], Iterable[np.ndarray]]
    cameras: tuple[str, ...] | None = None
    execute_steps: int = 1
    has_memory: bool = False
    identity: dict[str, Any] = field(default_factory=dict)
    image_size: tuple[int, ...] | None = None
    state_size: int | None = None
    action_size: int | None = None
    fps: float | None = None
    origin: dict[str, str] = field(default_factory=dict)
    instructions: list[str] = field(default_factory=list)
    history: int = 0

    def with_cameras(self, sources: Mapping[str, str]) -> "EvalPolicy":
        """The same policy under other camera names. `sources` gives the new name for each of its own."""

        def renamed(query: Query) -> Query:
            images = {name: query.images[source] for name, source in sources.items()}
            return replace(query, images=images, past=tuple(map(renamed, query.past)))

        def predict_batch(queries: Sequence[Query]) -> Iterable[np.ndarray]:
            return self.predict_batch([renamed(query) for query in queries])

        return replace(self, predict_batch=predict_batch, cameras=tuple(dict.fromkeys(sources.values())))
