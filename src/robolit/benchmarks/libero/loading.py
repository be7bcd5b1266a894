"""Imports LIBERO, or its fork LIBERO-Plus, in a worker. They share a name, so a process can hold only one."""

import logging
import os
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

import robolit.benchmarks.opengl  # noqa: F401  Before robosuite, which fails without a hint where EGL is missing.
from robolit.errors import RobolitError


@contextmanager
def _unattended() -> Iterator[None]:
    """On import LIBERO asks where its files are, and stores the answer in the user's home. Not here."""
    logging.getLogger("robosuite_logs").disabled = True
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        (Path(folder) / "config.yaml").touch()
        os.environ["LIBERO_CONFIG_PATH"] = folder
        try:
            yield
        finally:
            del os.environ["LIBERO_CONFIG_PATH"]


@cache
def import_libero(assets: Path) -> Any:
    """LIBERO's `env_wrapper` module, reading its meshes from `assets`."""
    with _unattended():
        # LIBERO has no setting for this: it reads its own folder, or goes to the Hub.
        import_module("libero.libero")._assets_path_cache = str(assets)  # type: ignore[attr-defined]
        return import_module("libero.libero.envs.env_wrapper")


@cache
def import_libero_plus(checkout: Path) -> Any:
    """The fork's `env_wrapper` module, from its checkout."""
    package = sys.modules["libero"] = ModuleType("libero")
    package.__path__ = [str(checkout / "libero")]
    sys.modules["gym"] = import_module("gymnasium")  # Only its vector environment, which we leave unused, wants gym.
    with _unattended():
        try:
            fork: Any = import_module("libero.libero.envs.env_wrapper")
        except ImportError as error:
            raise RobolitError(
                f"LIBERO-Plus could not be imported: {str(error).splitlines()[0].rstrip('.')}. It needs the "
                "`libero-plus` extra and ImageMagick: on Debian or Ubuntu, `apt-get install libmagickwand-dev`."
            ) from None
    # Its fog and motion blur use two things that NumPy 2 has dropped.
    fork.np = SimpleNamespace(**vars(np) | {"random": np.random, "float_": np.float64, "fromstring": np.frombuffer})
    return fork
