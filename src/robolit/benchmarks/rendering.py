"""MuJoCo cameras that record a scene cheaply at every step and draw it only when asked."""

import copy
from collections.abc import Iterable

import numpy as np

from robolit.benchmarks.opengl import mujoco

# Draft rendering merges a mesh's vertices within cubes of this edge: about a pixel of a 128 px front view.
DRAFT_CELL_METRES = 0.008
DRAFT_KEEPS_MESHES_UNDER = 300  # faces


def thin_meshes(model: mujoco.MjModel) -> None:
    """Simplifies the model's meshes in place by vertex clustering. For drawing only, never for physics."""
    for mesh in np.flatnonzero(model.mesh_facenum >= DRAFT_KEEPS_MESHES_UNDER):
        vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
        first = model.mesh_faceadr[mesh]
        cells = np.floor(vertices / DRAFT_CELL_METRES).astype(np.int64)
        cells -= cells.min(axis=0)
        _, cluster, sizes = np.unique(
            np.ravel_multi_index(cells.T, cells.max(axis=0) + 1), return_inverse=True, return_counts=True
        )
        centres = np.stack([np.bincount(cluster, axis) / sizes for axis in vertices.T], axis=1)
        vertices[:] = centres[cluster]

        corners = cluster[model.mesh_face[first:][: model.mesh_facenum[mesh]]]
        # Rotated, not sorted: the two sides of a thin wall differ only in their winding.
        corners = np.take_along_axis(corners, (corners.argmin(axis=1)[:, None] + np.arange(3)) % 3, axis=1)
        corners, kept = np.unique(corners, axis=0, return_index=True)
        kept = np.sort(kept[(corners != np.roll(corners, 1, axis=1)).all(axis=1)])
        for table in (model.mesh_face, model.mesh_facenormal, model.mesh_facetexcoord):
            table[first : first + len(kept)] = table[first + kept]
        model.mesh_facenum[mesh] = len(kept)


class Cameras:
    """A model's named cameras, `size` pixels square. `draft` drops shadows and reflections, and thins the meshes."""

    def __init__(
        self, model: mujoco.MjModel, names: Iterable[str], size: int, draft: bool, options: mujoco.MjvOption
    ) -> None:
        self._model, self._options, self._size = model, options, size
        model.vis.global_.offwidth = model.vis.global_.offheight = size
        drawn = model
        if draft:
            drawn = copy.copy(model)
            thin_meshes(drawn)
            drawn.vis.quality.offsamples = drawn.vis.quality.shadowsize = 0
        self._context = mujoco.MjrContext(drawn, mujoco.mjtFontScale.mjFONTSCALE_100)

        self._views = {}
        for name in names:
            camera, scene = mujoco.MjvCamera(), mujoco.MjvScene(model, maxgeom=1000)
            camera.type, camera.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, model.camera(name).id
            if draft:
                scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = 0
                scene.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = 0
            self._views[name] = camera, scene

    def capture(self, data: mujoco.MjData) -> None:
        """Records what each camera sees now, without drawing it."""
        for camera, scene in self._views.values():
            mujoco.mjv_updateScene(self._model, data, self._options, None, camera, mujoco.mjtCatBit.mjCAT_ALL, scene)

    def draw(self, name: str) -> np.ndarray:
        """The last capture as (size, size, 3) bytes, bottom row first, as OpenGL gives it."""
        viewport = mujoco.MjrRect(0, 0, self._size, self._size)
        pixels = np.empty((self._size, self._size, 3), np.uint8)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        mujoco.mjr_render(viewport, self._views[name][1], self._context)
        mujoco.mjr_readPixels(pixels, None, viewport, self._context)
        return pixels

    def upload_texture(self, texture: int) -> None:
        """Call after changing the model's copy of it."""
        mujoco.mjr_uploadTexture(self._model, self._context, texture)

    def close(self) -> None:
        """Frees the OpenGL buffers."""
        self._context.free()
