"""MuJoCo with an offscreen OpenGL context. MuJoCo picks its backend on import, so import it from here."""

import os
import sys

from robolit.errors import RobolitError

__all__ = ["mujoco"]

if sys.platform == "linux":
    os.environ.setdefault("MUJOCO_GL", "egl")

try:
    import mujoco

    # One for the process: MuJoCo frees a scene's buffers in whichever context is current.
    _context = mujoco.GLContext(1, 1)
    _context.make_current()
except Exception as error:  # Each backend has error types of its own.
    raise RobolitError(
        f"OpenGL could not start ({error}). Without a display MuJoCo needs EGL: on Debian or Ubuntu, run "
        "`apt-get install libegl1 libgl1 libgl1-mesa-dri libglib2.0-0`, and unset MUJOCO_GL or set it to egl."
    ) from None

# Left alone, MuJoCo writes its warnings to a file in the user's working directory.
mujoco.set_mju_user_warning(lambda message: print(f"MuJoCo: {message}", file=sys.stderr))
