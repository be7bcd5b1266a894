"""The simulation behind `libero`."""

from pathlib import Path

from robolit.benchmarks.contract import Episode
from robolit.benchmarks.libero.loading import import_libero
from robolit.benchmarks.libero.scene import Scene
from robolit.benchmarks.libero.tasks import Task


class StockScene(Scene):
    def __init__(self, task: Task, assets: Path, size: int, draft: bool, definition: Path | None = None) -> None:
        super().__init__(import_libero(assets), definition or task.definition, size, draft)
        self.start_states = task.start_states()

    def reset(self, episode: Episode, seed: int) -> None:
        self.start(self.start_states[episode.details["start_state"]], seed)
