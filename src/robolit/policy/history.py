"""Gives a policy with a history the steps just before the one that it is asked about. Imports no torch."""

from collections import deque
from dataclasses import replace

import numpy as np

from robolit.policy.protocol import Query


class History:
    """The last so many `steps` of one episode."""

    def __init__(self, steps: int) -> None:
        self._steps, self._looks = steps, deque[Query](maxlen=steps)

    def __call__(self, query: Query) -> Query:
        """`query` with the ones that were shown last as its `past`. It is remembered in turn."""
        if not self._steps:
            return query
        past = tuple(self._looks)
        # A camera may write its next frame over this one.
        images = {name: None if image is None else np.array(image) for name, image in query.images.items()}
        self._looks.append(replace(query, images=images, state=np.array(query.state)))
        return replace(query, past=past)

    def pieces(self, actions: np.ndarray) -> list[np.ndarray]:
        """(steps, action size) actions in runs. A look after each run gives all that the next chunk needs."""
        return np.split(actions, range(max(1, len(actions) - self._steps), len(actions)))
