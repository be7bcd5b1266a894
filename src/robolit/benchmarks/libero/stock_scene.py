"""The simulation behind `libero`."""

from pathlib import Path

from robolit.benchmarks.libero.loading import import_libero
from robolit.benchmarks.libero.scene import Scene
from robolit.benchmarks.libero.tasks import Task
from robolit.evaluation.contract import Episode


class StockScene(Scene):
    """A task's scene with its official start states. `definition` replaces its BDDL file."""

    def __init__(self, task: Task, assets: Path, size: int, draft: bool, definition: Path | None = None) -> None:
        super().__init__(import_libero(assets), definition or task.definition, size, draft)
        self.start_states = task.start_states()
        self._own_goal = self.env.parsed_problem["goal_state"]

    def reset(self, episode: Episode, seed: int) -> None:
        """Starts from the episode's start state, with another task's goal if it names one."""
        from libero.libero.envs.bddl_utils import robosuite_parse_problem

        other = episode.details.get("goal_of")
        goal = robosuite_parse_problem(Task(episode.suite, other).definition)["goal_state"] if other else self._own_goal
        self.env.parsed_problem["goal_state"] = goal
        self.start(self.start_states[episode.details["start_state"]], seed)
