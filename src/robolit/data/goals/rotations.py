"""Rotations in the forms that datasets store them in, and as a target that never jumps."""

import re

import numpy as np
from scipy.spatial.transform import Rotation

from robolit.errors import RobolitError, unknown

SIZES = {"axis-angle": 3, "quat-xyzw": 4, "quat-wxyz": 4, "6d": 6}
FORMS = (*SIZES, "euler-xyz (or other axes; capitals turn with the body)")
SAFE_ANGLE = 0.9 * np.pi  # Axis-angle jumps at half a turn.


def size_of(form: str) -> int:
    """How many numbers a rotation has in one of the `FORMS`."""
    if axes := re.fullmatch(r"euler-([xyz]{1,3}|[XYZ]{1,3})", form):
        if re.search(r"(.)\1", axes[1]) is None:
            return len(axes[1])
    elif form in SIZES:
        return SIZES[form]
    raise unknown("rotation", form, FORMS)


def has_angles(form: str) -> bool:
    """Whether a form's numbers are angles, and so have units."""
    return form == "axis-angle" or form.startswith("euler")


def decode(values: np.ndarray, form: str, degrees: bool = False) -> Rotation:
    """From (frames, `size_of(form)`). `6d` is the matrix's first column and then its second."""
    values = values.astype(float)
    if form == "axis-angle":
        return Rotation.from_rotvec(values, degrees)
    if form.startswith("euler"):
        return Rotation.from_euler(form.removeprefix("euler-"), values, degrees)
    vectors = values.reshape(len(values), 2 if form == "6d" else 1, -1)
    if np.abs(vectors @ vectors.transpose(0, 2, 1) - np.eye(vectors.shape[1])).max() > 0.1:
        kind = "two unit vectors at right angles, one after the other" if form == "6d" else "a unit quaternion"
        raise RobolitError(f"The rotation is not {form}: in some frames it is not {kind}. Check --pose and --rotation.")
    if form == "6d":
        return Rotation.from_matrix(np.stack([*vectors.swapaxes(0, 1), np.cross(*vectors.swapaxes(0, 1))], axis=-1))
    return Rotation.from_quat(values, scalar_first=form == "quat-wxyz")


def continuous(rotations: Rotation) -> tuple[list[str], np.ndarray]:
    """A function of the rotation alone, so that it is the same in every episode, and smooth wherever the data goes.

    It is the axis-angle from the data's mean orientation or, where that nears half a turn, the 6-D form.
    """
    turns = (rotations.mean().inv() * rotations).as_rotvec()
    if np.linalg.norm(turns, axis=1).max() < SAFE_ANGLE:
        return [f"turn_{axis}" for axis in "xyz"], turns
    columns = rotations.as_matrix()[:, :, :2].swapaxes(1, 2).reshape(-1, 6)
    return [f"{column}_axis_{axis}" for column in "xy" for axis in "xyz"], columns


def never_jumps(values: np.ndarray) -> bool:
    """Whether stored numbers can be a target as they are, in whichever form they may be."""
    if values.shape[1] == 4:
        return bool((values @ values.mean(axis=0) > 0.5).all())
    return values.shape[1] == 6 or bool((np.ptp(values, axis=0) < np.pi).all())
