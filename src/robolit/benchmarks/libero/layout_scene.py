"""The layout shift: the task's whole arrangement slides, and distractors are stood around it.

Sliding everything together moves the target while "next to the plate" and "on the stove" stay true.
"""

import re
import tempfile
from pathlib import Path

import numpy as np

from robolit.benchmarks.libero.shifted_scene import MAX_DRAWS
from robolit.benchmarks.libero.stock_scene import StockScene
from robolit.benchmarks.libero.tasks import Task
from robolit.benchmarks.opengl import mujoco
from robolit.evaluation.contract import Episode

DISTRACTORS = 5
KINDS = (
    "popcorn",
    "red_coffee_mug",
    "macaroni_and_cheese",
    "milk",
    "wine_bottle",
    "yellow_book",
    "ketchup",
    "moka_pot",
    "orange_juice",
)
AREA = np.array([0.3, 0.4])  # Half the extent, in metres, of where distractors stand.
EDGE_MARGIN, OBJECT_CLEARANCE, FIXTURE_CLEARANCE = 0.05, 0.13, 0.25
MAX_ARRANGEMENTS, MAX_SETTLINGS, MAX_DRIFT = 60, 6, 0.01


def _with_distractors(task: Task) -> tuple[str, list[str]]:
    """The task's definition with more objects, parked out of sight, none of which its instruction could mean."""
    text = task.definition.read_text()
    kinds = [kind for kind in KINDS if kind not in text and kind.split("_")[-1] not in task.instruction][:DISTRACTORS]
    workspace = re.findall(r"\(:fixtures\s+(\w+)", text)[0]
    for place, kind in enumerate(kinds, start=6):
        region = f"(parking{place} (:target {workspace}) (:ranges (({place} 0 {place + 0.5} 0.5))))"
        text = text.replace("(:regions", f"(:regions {region}")
        text = text.replace("(:objects", f"(:objects {kind}_1 - {kind}")
        text = text.replace("(:init", f"(:init (On {kind}_1 {workspace}_parking{place})")
    return text, [f"{kind}_1" for kind in kinds]


class LayoutScene(StockScene):
    """A task's scene with five more objects, which stay out of sight until an episode wants them."""

    def __init__(self, task: Task, assets: Path, size: int, draft: bool) -> None:
        text, names = _with_distractors(task)
        with tempfile.TemporaryDirectory() as folder:
            definition = Path(folder) / task.definition.name
            definition.write_text(text)
            super().__init__(task, assets, size, draft, definition)
        env, model = self.env, self.model
        self.distractors = {name: env.objects_dict[name] for name in names}
        self._objects = [self._position_address(name) for name in env.objects_dict if name not in names]
        self._fixtures = [env.obj_body_id[name] for name in env.fixtures_dict]
        # Marked areas of the table, such as "in front of the stove".
        areas = [
            name for name in env.object_sites_dict if name.startswith(env.workspace_name) and "parking" not in name
        ]
        self._areas = [model.site(name).id for name in areas]
        goal = {word for condition in env.parsed_problem["goal_state"] for word in condition}
        self._goal_areas = [model.site(name).id for name in areas if name in goal]
        self.place_fixtures(seed=0)
        self._upright = {name: self.data.qpos[self._position_address(name) :][:7].copy() for name in names}
        self._stock_sites = model.site_pos.copy()
        size_name = f"{env.workspace_name.removeprefix('main_')}_full_size"
        self._half_table = np.array(getattr(env, size_name, (np.inf, np.inf))[:2]) / 2 - EDGE_MARGIN

    def _position_address(self, name: str) -> int:
        return int(self.model.joint(self.env.objects_dict[name].joints[-1]).qposadr[0])

    def reset(self, episode: Episode, seed: int) -> None:
        """Draws arrangements until one stays on the table."""
        shift, random = episode.details["shift"], np.random.default_rng(seed)
        for _ in range(MAX_ARRANGEMENTS):
            self.model.site_pos[:] = self._stock_sites
            # Start states hold objects above the table or inside it, so they come to rest before they slide.
            self.place_fixtures(seed)
            self.set_state(self._padded(self.start_states[episode.details["start_state"]]))
            for _ in range(MAX_SETTLINGS):
                if self._stays_put(distractors=[]):
                    break
            self._slide(shift["metres"], random)
            chosen = random.permutation(list(self.distractors))[: shift["distractors"]]
            stood = [self._position_address(name) for name in chosen if self._stand(str(name), random)]
            if self._stays_put(stood):
                return
        raise RuntimeError("No arrangement was found in which everything stays on the table.")

    def _stays_put(self, distractors: list[int]) -> bool:
        """Lets the scene settle. Tables are not the size that they claim, so the simulator has the last word."""
        before = self.data.qpos.copy()
        self.settle()
        moved, lowest = np.abs(self.data.qpos - before), self.env.workspace_offset[2] - MAX_DRIFT
        return all(moved[at : at + 3].max() < MAX_DRIFT for at in self._objects) and all(
            moved[at : at + 2].max() < MAX_DRIFT and self.data.qpos[at + 2] > lowest for at in distractors
        )

    def _padded(self, start: np.ndarray) -> np.ndarray:
        """A stock start state, with the distractors where they are parked."""
        is_stock = np.ones(1 + self.model.nq + self.model.nv, dtype=bool)
        for distractor in self.distractors.values():
            joint = self.model.joint(distractor.joints[-1])
            is_stock[1 + joint.qposadr[0] :][:7] = False
            is_stock[1 + self.model.nq + joint.dofadr[0] :][:6] = False
        state = np.concatenate([[0], self.data.qpos, self.data.qvel])
        state[is_stock] = start
        return state

    def _object_places(self) -> np.ndarray:
        return np.array([self.data.qpos[address : address + 2] for address in self._objects])

    def _shift_by(self, offset: np.ndarray) -> None:
        for address in self._objects:
            self.data.qpos[address : address + 2] += offset
        self.model.body_pos[self._fixtures, :2] += offset
        for site in self._areas:
            self.model.site_pos[site] += np.append(offset, 0) @ self.data.xmat[self.model.site_bodyid[site]].reshape(
                3, 3
            )
        mujoco.mj_forward(self.model, self.data)

    def _slide(self, metres: float, random: np.random.Generator) -> None:
        places = np.concatenate([self._object_places(), self.data.site_xpos[self._goal_areas, :2]])
        limits = np.maximum(self._half_table, np.abs(places))
        for angle in random.uniform(0, 2 * np.pi, MAX_DRAWS):
            offset = metres * np.array([np.cos(angle), np.sin(angle)])
            if (np.abs(places + offset) <= limits).all():
                self._shift_by(offset)
                if not self.touches(self.robot.robot_model.root_body):
                    return
                self._shift_by(-offset)
        raise RuntimeError("No direction keeps the objects on the table.")

    def _stand(self, name: str, random: np.random.Generator) -> bool:
        """Somewhere that leaves the task possible. On a table with no such room it stays parked."""
        address, speeds = self._position_address(name), self.model.joint(self.distractors[name].joints[-1]).dofadr[0]
        # While parked it has dropped to the floor.
        self.data.qpos[address : address + 7], self.data.qvel[speeds : speeds + 6] = self._upright[name], 0
        place = self.data.qpos[address : address + 2]
        parked, extent = place.copy(), np.minimum(AREA, self._half_table)
        objects = np.concatenate([self._object_places(), self.data.site_xpos[self._goal_areas, :2]])
        fixtures = self.model.body_pos[self._fixtures, :2]
        for candidate in random.uniform(-extent, extent, (MAX_DRAWS, 2)):
            distances = [np.linalg.norm(things - candidate, axis=1) for things in (objects, fixtures)]
            if (distances[0] > OBJECT_CLEARANCE).all() and (distances[1] > FIXTURE_CLEARANCE).all():
                place[:] = candidate
                mujoco.mj_forward(self.model, self.data)
                if not self.touches(self.distractors[name].root_body):
                    return True
        place[:] = parked
        return False
