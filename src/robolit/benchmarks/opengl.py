"""MuJoCo with an offscreen OpenGL context. MuJoCo picks its backend on import, so import it from here."""

import ctypes
import os
import sys

from robolit.errors import RobolitError

__all__ = ["mujoco"]

EGL_DEVICE = "MUJOCO_EGL_DEVICE_ID"
EGL_CUDA_DEVICE_NV = 0x323A


def _egl_device_of_cuda() -> int | None:
    """EGL numbers its devices in an order of its own. This is the one that is the first visible GPU, if any is."""
    from mujoco.egl import egl_ext

    if not (address := egl_ext.eglGetProcAddress("eglQueryDeviceAttribEXT")):
        return None
    number = ctypes.c_ssize_t()
    query = ctypes.CFUNCTYPE(ctypes.c_uint, ctypes.c_void_p, ctypes.c_int, ctypes.POINTER(ctypes.c_ssize_t))(address)
    for index, device in enumerate(egl_ext.eglQueryDevicesEXT()):
        if query(device, EGL_CUDA_DEVICE_NV, number) and number.value == 0:
            return index
        egl_ext.eglGetError()  # A device that is not CUDA's leaves an error, which the next call would raise.
    return None


def _open_context() -> "mujoco.GLContext":
    ours = os.environ.get("MUJOCO_GL") == "egl" and os.environ.get("CUDA_VISIBLE_DEVICES")
    if not ours or EGL_DEVICE in os.environ or (index := _egl_device_of_cuda()) is None:
        return mujoco.GLContext(1, 1)
    os.environ[EGL_DEVICE] = str(index)
    try:
        return mujoco.GLContext(1, 1)
    finally:
        del os.environ[EGL_DEVICE]  # On import, robosuite insists that it is one of CUDA's numbers.


if sys.platform == "linux":
    os.environ.setdefault("MUJOCO_GL", "egl")

try:
    import mujoco

    # One for the process: MuJoCo frees a scene's buffers in whichever context is current.
    _context = _open_context()
    _context.make_current()
except Exception as error:  # Each backend has error types of its own.
    raise RobolitError(
        f"OpenGL could not start ({error}). Without a display MuJoCo needs EGL: on Debian or Ubuntu, run "
        "`apt-get install libegl1 libgl1 libgl1-mesa-dri libglib2.0-0`, and unset MUJOCO_GL or set it to egl."
    ) from None

# Left alone, MuJoCo writes its warnings to a file in the user's working directory.
mujoco.set_mju_user_warning(lambda message: print(f"MuJoCo: {message}", file=sys.stderr))
