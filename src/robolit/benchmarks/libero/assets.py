"""Where LIBERO's meshes and textures are."""

import os
from pathlib import Path

from huggingface_hub import snapshot_download

from robolit.benchmarks.libero.tasks import package_root
from robolit.errors import RobolitError

VARIABLE = "ROBOLIT_LIBERO_ASSETS"
REPOSITORY = "lerobot/libero-assets"
FOLDERS = (
    "articulated_objects",
    "scenes",
    "stable_hope_objects",
    "stable_scanned_objects",
    "textures",
    "turbosquid_objects",
)


def _missing(folder: Path) -> list[str]:
    return [name for name in FOLDERS if not (folder / name).is_dir()]


def find_assets() -> Path:
    """The folder that the user named, else a copy that LIBERO already has, else one from the Hub."""
    if named := os.environ.get(VARIABLE):
        if missing := _missing(Path(named)):
            raise RobolitError(
                f"{VARIABLE} names {named}, which lacks {', '.join(missing)}. "
                f"Point it at a copy of the Hub dataset {REPOSITORY}."
            )
        return Path(named).resolve()
    for folder in (package_root() / "assets", Path.home() / ".cache" / "libero" / "assets"):
        if not _missing(folder):
            return folder
    try:
        return Path(snapshot_download(REPOSITORY, repo_type="dataset"))
    except OSError as error:
        raise RobolitError(
            f"LIBERO's assets could not be downloaded ({type(error).__name__}). "
            f"Copy the Hub dataset {REPOSITORY} to a folder and set {VARIABLE} to it."
        ) from None
