"""Applies a shift to a stock scene in place, and takes it back, so that one simulator serves every episode."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from robolit.benchmarks.corruptions import corrupt
from robolit.benchmarks.libero.stock_scene import StockScene
from robolit.benchmarks.libero.tasks import CAMERAS, Task
from robolit.benchmarks.opengl import mujoco
from robolit.benchmarks.shifts import move_camera, relight
from robolit.evaluation.contract import Episode

FRONT = "image"
CHANGED_FIELDS = (
    "cam_pos",
    "cam_quat",
    "light_diffuse",
    "light_specular",
    "light_pos",
    "light_dir",
    "light_castshadow",
)
SURFACE_MATERIALS = ("table_texture", "living_room_table", "desk")
FLOOR_MATERIAL, WALL_MATERIAL = "floorplane", "walls_mat"
MAX_DRAWS = 200


class ShiftedScene(StockScene):
    """A stock scene under any shift but layout."""

    def __init__(self, task: Task, assets: Path, size: int, draft: bool) -> None:
        super().__init__(task, assets, size, draft)
        self._assets = assets
        self._stock_fields = {name: getattr(self.model, name).copy() for name in CHANGED_FIELDS}
        self._stock_textures: dict[int, np.ndarray] = {}
        self._noise: dict[str, Any] | None = None
        self._seed = 0

    def reset(self, episode: Episode, seed: int) -> None:
        """Takes the last episode's shift back, and applies this one's."""
        for name, values in self._stock_fields.items():
            getattr(self.model, name)[:] = values
        while self._stock_textures:
            self._set_texture(*self._stock_textures.popitem())
        shift = episode.details.get("shift", {})
        self._noise, self._seed = shift if episode.axis == "noise" else None, seed
        match episode.axis:
            case "camera":
                move_camera(self.model.camera(CAMERAS[FRONT]), self._centre, shift)
            case "light":
                relight(self.model, self._centre, shift)
            case "background":
                self._repaint(**shift)
        self.place_fixtures(seed)
        self.set_state(self.start_states[episode.details["start_state"]])
        if episode.axis == "robot":
            self._move_arm(shift["radians"], np.random.default_rng(seed))
        self.settle()

    def draw(self, camera: str) -> np.ndarray:
        """With the episode's noise on the front camera."""
        image = super().draw(camera)
        if self._noise and camera == FRONT:
            return corrupt(image, random=np.random.default_rng([self._seed, self.steps]), **self._noise)
        return image

    @property
    def _centre(self) -> np.ndarray:
        """A little under the middle of the workspace, where LIBERO-Plus has its pivot."""
        return np.array([0, 0, max(0, self.env.workspace_offset[2] - 0.1)])

    def _repaint(self, **parts: dict[str, Any]) -> None:
        names = [self.model.material(index).name for index in range(self.model.nmat)]
        tables = [name for name in SURFACE_MATERIALS if name in names]
        materials = {"surface": tables or [FLOOR_MATERIAL], "room": [WALL_MATERIAL] + [FLOOR_MATERIAL] * bool(tables)}
        for part, paint in parts.items():
            for material in materials[part]:
                texture = int(self.model.material(material).texid[mujoco.mjtTextureRole.mjTEXROLE_RGB])
                pixels = self._texture(texture)
                self._stock_textures.setdefault(texture, pixels.copy())
                with Image.open(self._assets / "textures" / f"{paint['texture']}.png") as file:
                    bands = zip(file.convert("RGB").split(), paint["tint"], strict=True)
                    tinted = Image.merge("RGB", [band.point(lambda v, by=by: min(255, v * by)) for band, by in bands])
                self._set_texture(texture, np.asarray(tinted.resize(pixels.shape[1::-1], Image.Resampling.BILINEAR)))

    def _texture(self, texture: int) -> np.ndarray:
        shape = (self.model.tex_height[texture], self.model.tex_width[texture], self.model.tex_nchannel[texture])
        return self.model.tex_data[self.model.tex_adr[texture] :][: np.prod(shape)].reshape(shape)

    def _set_texture(self, texture: int, pixels: np.ndarray) -> None:
        self._texture(texture)[..., : pixels.shape[2]] = pixels
        self.cameras.upload_texture(texture)

    def _move_arm(self, radians: float, random: np.random.Generator) -> None:
        joints = self.robot._ref_joint_pos_indexes
        stock, limits = self.data.qpos[joints].copy(), self.model.jnt_range[self.robot._ref_joint_indexes]
        for _ in range(MAX_DRAWS):
            direction = random.normal(size=len(joints))
            moved = stock + radians * direction / np.linalg.norm(direction)
            # Also makes it the controller's rest pose, or settling would pull the arm back.
            self.data.qpos[joints] = moved
            self.robot.controller.update_initial_joints(moved)
            if (moved == moved.clip(*limits.T)).all() and not self.touches(self.robot.robot_model.root_body):
                return
        raise RuntimeError("No start pose without a collision was found.")
