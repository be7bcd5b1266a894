"""Draws a scene of primitives with MuJoCo's ray casting and NumPy, so that it needs no OpenGL."""

from functools import cache

import mujoco
import numpy as np

from robolit.benchmarks.tabletop.textures import Paint

VISIBLE, SHADOW_CASTERS = np.array([1, 1, 0, 0, 0, 0], np.uint8), np.array([1, 0, 0, 0, 0, 0], np.uint8)
FAR = 20.0
SKY = 0.6
SHININESS = 16


@cache
def _pixel_rays(fovy: float, height: int, width: int) -> np.ndarray:
    """(3, pixels) unit vectors in the camera's frame, which looks along -z with y up."""
    across, down = (
        np.tan(np.radians(fovy) / 2) * ((2 * np.arange(x) + 1) / height - x / height) for x in (width, height)
    )
    right, up = np.meshgrid(across, -down)
    return _unit(np.stack([right.ravel(), up.ravel(), -np.ones(height * width)]))


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.sqrt((vectors * vectors).sum(axis=0))


def _cast(
    model: mujoco.MjModel, data: mujoco.MjData, origin: np.ndarray, rays: np.ndarray, groups: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The geom that each ray hits first, or -1, and how far away."""
    count = rays.shape[1]
    geoms, distances = np.empty(count, np.int32), np.empty(count)
    mujoco.mj_multiRay(model, data, origin, rays.T.astype(float).ravel(), groups, 1, -1, geoms, distances, count, FAR)
    return geoms, distances.astype(np.float32)


def _normals(model: mujoco.MjModel, data: mujoco.MjData, geom: int, points: np.ndarray) -> np.ndarray:
    rotation, size = data.geom_xmat[geom].reshape(3, 3), model.geom_size[geom]
    local = rotation.T @ (points - data.geom_xpos[geom, :, None])
    match model.geom_type[geom]:
        case mujoco.mjtGeom.mjGEOM_PLANE:
            return rotation[:, 2:]
        case mujoco.mjtGeom.mjGEOM_BOX:
            beyond = np.abs(local) - size[:, None]
            local = np.sign(local) * (beyond == beyond.max(axis=0))
        case mujoco.mjtGeom.mjGEOM_CYLINDER:
            on_cap = np.abs(local[2]) - size[1] > np.hypot(*local[:2]) - size[0]
            local = local * np.stack([~on_cap, ~on_cap, on_cap])
    return rotation @ _unit(local)


def draw(
    model: mujoco.MjModel, data: mujoco.MjData, camera: str, size: tuple[int, int], paints: dict[str, Paint]
) -> np.ndarray:
    """(*size, 3) bytes, under the model's one lamp. `paints` replace the colours of the geoms that they name."""
    view, lamp = data.camera(camera), model.light(0)
    rays = view.xmat.reshape(3, 3) @ _pixel_rays(float(model.camera(camera).fovy[0]), *size)
    geoms, distances = _cast(model, data, view.xpos, rays, VISIBLE)
    rays = rays.astype(np.float32)
    points = view.xpos.astype(np.float32)[:, None] + rays * distances
    colours, normals = np.full_like(points, SKY), -rays
    for geom in np.flatnonzero(np.bincount(geoms + 1)[1:]).tolist():
        pixels, paint = np.flatnonzero(geoms == geom), paints.get(model.geom(geom).name)
        hits = points.take(pixels, axis=1)
        colours[:, pixels] = paint.at(hits) if paint else model.geom_rgba[geom, :3, None]
        normals[:, pixels] = _normals(model, data, geom, hits)

    from_lamp = points - lamp.pos.astype(np.float32)[:, None]
    to_lamp = -_unit(from_lamp)
    lit = (normals * to_lamp).sum(axis=0).clip(0)
    if lamp.castshadow[0]:
        blockers, share_of_the_way = _cast(model, data, lamp.pos, from_lamp, SHADOW_CASTERS)
        lit *= (blockers < 0) | (share_of_the_way > 0.999)
    highlight = (normals * _unit(to_lamp - rays)).sum(axis=0).clip(0) ** SHININESS * (lit > 0)
    ambient, diffuse, specular = (x.astype(np.float32)[:, None] for x in (lamp.ambient, lamp.diffuse, lamp.specular))
    # Ambient light comes more from above, so that faces in the shade differ too.
    pixels = colours * (ambient * (0.85 + 0.15 * normals[2]) + diffuse * lit) + specular * highlight
    return np.rint(255 * pixels.clip(0, 1)).astype(np.uint8).T.reshape(*size, 3).copy()
