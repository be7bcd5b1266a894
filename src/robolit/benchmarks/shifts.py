"""What the generated benchmarks share: the levels, and the shifts of camera, sensor and light.

Kinds and magnitudes follow LIBERO-Plus. A change here raises the version of every benchmark that uses it.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from robolit.benchmarks.corruptions import CORRUPTIONS

LEVELS = 5

type Shift = dict[str, Any]
type Draw = Callable[[float, np.random.Generator], Shift]  # at a strength from 0 to 1


def _camera(strength: float, random: np.random.Generator) -> Shift:
    shift = {"orbit_degrees": 0.0, "raise_degrees": 0.0, "distance": 1.0, "pan_degrees": 0.0, "tilt_degrees": 0.0}
    left_or_right, up_or_down = random.choice([-1, 1], size=2)
    match random.choice(["orbit", "distance", "aim"], p=[0.6, 0.2, 0.2]):
        case "orbit":
            return shift | {"orbit_degrees": left_or_right * 75 * strength, "raise_degrees": random.choice([0, 15])}
        case "distance":
            return shift | {"distance": 1.15 + 0.85 * strength}
        case _:
            degrees = 2 + 8 * strength
            return shift | {"pan_degrees": left_or_right * degrees, "tilt_degrees": up_or_down * degrees}


def _noise(strength: float, random: np.random.Generator) -> Shift:
    return {"kind": random.choice(list(CORRUPTIONS)), "strength": strength}


def _light(strength: float, random: np.random.Generator) -> Shift:
    colour = random.uniform(size=3)
    brightness = 2 ** (strength * random.choice([-1.5, 0.75]))
    return {
        "diffuse_scale": brightness * (1 - 0.8 * strength * (1 - colour / colour.max())),
        "specular_scale": 1 + 4 * strength * random.uniform(),
        "slant_degrees": 60 * strength,
        "azimuth_degrees": random.uniform(0, 360),
        "shadows": random.uniform() < 0.5,
    }


COMMON_DRAWS: dict[str, Draw] = {"camera": _camera, "noise": _noise, "light": _light}


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    array = np.asarray(value)
    return (array.round(4) if array.dtype.kind == "f" else array).tolist()


def level_of(task_id: int, index: int) -> int:
    """Staggered, so that a few episodes of each task still cover every level."""
    return 1 + (index + task_id) % LEVELS


def draw_shift(draw: Draw, level: int, random: np.random.Generator) -> Shift:
    """As JSON, so that what is recorded is exactly what is applied."""
    return _plain(draw((level - random.uniform()) / LEVELS, random))


def _turn(axis: str, degrees: float) -> Rotation:
    return Rotation.from_euler(axis, degrees, degrees=True)


def move_camera(camera: Any, centre: np.ndarray, shift: Shift) -> None:
    """Moves a MuJoCo model's camera that looks at `centre` from positive x."""
    orbit = _turn("z", shift["orbit_degrees"]) * _turn("y", -shift["raise_degrees"])
    aim = _turn("y", -shift["tilt_degrees"]) * _turn("z", shift["pan_degrees"])
    camera.pos = centre + shift["distance"] * orbit.apply(camera.pos - centre)
    camera.quat = (aim * orbit * Rotation.from_quat(camera.quat, scalar_first=True)).as_quat(scalar_first=True)


def relight(model: Any, centre: np.ndarray, shift: Shift) -> None:
    """Changes a MuJoCo model's lamps, which keep pointing at `centre`."""
    azimuth = shift["azimuth_degrees"]
    slant = _turn("z", azimuth) * _turn("y", shift["slant_degrees"]) * _turn("z", -azimuth)
    model.light_pos[:] = centre + slant.apply(model.light_pos - centre)
    model.light_dir[:] = slant.apply(model.light_dir)
    model.light_diffuse[:] *= shift["diffuse_scale"]
    model.light_specular[:] *= shift["specular_scale"]
    model.light_castshadow[:] = shift["shadows"]
