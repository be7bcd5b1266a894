"""Gives a robot an action at every step, while the policy works out its next chunk."""

import math
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from robolit.deploy.arm import Arm
from robolit.policy.acting import ActingPolicy
from robolit.policy.history import History
from robolit.policy.protocol import Query


@dataclass(frozen=True)
class Pace:
    """How all the policies of a trial are asked, so that the quicker one cannot be recognised.

    Attributes:
        execute_steps: From one look to the next.
        seconds: What each is given to think, however soon it is done.
        delay: The steps that pass meanwhile. With 0, the arm stops while they think.
    """

    execute_steps: int
    seconds: float = 0.0
    delay: int = 0

    @classmethod
    def of(cls, policies: list[ActingPolicy], seconds: float) -> "Pace":
        """For policies of which the slowest takes `seconds`. A chunk must last for two such spells to be overlapped."""
        configs = [policy.config for policy in policies if not policy.has_memory] or [policies[0].config]
        horizon, steps = (min(getattr(config, name) for config in configs) for name in ("horizon", "execute_steps"))
        if 2 * (delay := math.ceil(seconds * configs[0].fps)) > horizon:
            return cls(steps, seconds)
        return cls(max(delay, min(steps, horizon - delay)), seconds, delay)


class Controller:
    """One attempt of one policy on `arm`. The policy thinks on the `thinker`'s thread."""

    def __init__(self, policy: ActingPolicy, arm: Arm, pace: Pace, thinker: ThreadPoolExecutor) -> None:
        # A policy with a memory keeps its own queue, and must see every step.
        self._pace = Pace(1) if policy.has_memory else pace
        self._policy, self._arm, self._thinker, self._blend = policy, arm, thinker, policy.blender()
        self._history = History(policy.history)
        self._plan = np.empty((0, 0))  # the actions from this step on
        self._asked, self._step = -math.inf, 0
        self._answer: Future[np.ndarray] | None = None

    def __call__(self, query: Query) -> np.ndarray:
        """The action for this step, of shape (action size,). `query` is what the robot sees now."""
        pace, step, query = self._pace, self._step, self._history(query)
        if not self._answer and (step >= self._asked + pace.execute_steps or not len(self._plan)):
            # A camera may write its next frame over this one.
            images = {name: None if image is None else np.array(image) for name, image in query.images.items()}
            self._answer = self._thinker.submit(self._policy.predict_batch, [replace(query, images=images, step=step)])
            self._asked, self._ready = step, time.monotonic() + pace.seconds
        waiting = not (pace.delay and len(self._plan))
        if self._answer and (waiting or (step >= self._asked + pace.delay and self._answer.done())):
            if waiting:
                self._arm.wait()
                time.sleep(max(self._ready - time.monotonic(), 0))
            (chunk,), self._answer = self._answer.result(), None
            # The actions for the steps that passed while it thought are past.
            self._plan = self._blend(chunk[min(step - int(self._asked), len(chunk) - 1) :], step)
        action, self._plan, self._step = self._plan[0], self._plan[1:], step + 1
        return action
