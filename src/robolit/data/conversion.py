"""Format v2.1 to v3.0, by LeRobot's converter, which works in place, pushes by default, and may delete its input."""

import io
import logging
import shutil
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from robolit.data.config import DataOptions
from robolit.data.dataset import Dataset, open_dataset
from robolit.data.metadata import Metadata
from robolit.errors import RobolitError
from robolit.progress import note
from robolit.storage import cache_root, write_json


def _copy(dataset: Dataset, meta: Metadata, copy: Path) -> None:
    """Only the episodes and cameras in use, since the converter takes every file that it finds for an episode."""
    used = {footage.key for footage in dataset.episodes[0].footage.values()}
    features = {key: x for key, x in meta.features.items() if x["dtype"] != "video" or key in used}
    shutil.copytree(meta.root / "meta", copy / "meta", copy_function=shutil.copyfile)
    (copy / "meta").chmod(0o700)
    write_json(copy / "meta" / "info.json", {"total_chunks": 1, "total_videos": 0} | meta.info | {"features": features})
    videos = {footage.path for episode in dataset.episodes for footage in episode.footage.values()}
    for path in videos | {path for episode in meta.episodes if (path := meta.file(episode))}:
        target = copy / path.relative_to(meta.root)
        if not target.resolve().is_relative_to(copy.resolve()):
            raise RobolitError(f"{path} lies outside its dataset.")
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target)


def converted(dataset: Dataset, meta: Metadata, options: DataOptions) -> Dataset:
    """The same dataset, with its frames in a v3.0 copy in the cache. The user's folder is only read."""
    folder = cache_root() / "datasets" / dataset.fingerprint
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            import av
            from lerobot.scripts.convert_dataset_v21_to_v30 import convert_dataset

            note(f"Converting a copy of {meta.root} to LeRobot's format v3.0, in {folder}")
            av.logging.set_libav_level(av.logging.ERROR)
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                _copy(dataset, meta, copy := Path(scratch) / "dataset")
                logging.disable(logging.INFO)
                try:
                    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
                        convert_dataset("local/dataset", root=copy, push_to_hub=False)
                except Exception as error:  # It wraps its own in those of three other libraries.
                    cause = " ".join(str(error.__cause__ or error).split())[:300]
                    raise RobolitError(f"LeRobot could not convert a copy of {meta.root}: {cause}") from None
                finally:
                    logging.disable(logging.NOTSET)
                copy.replace(folder)
    return replace(dataset, episodes=open_dataset(folder, options).episodes)
