"""A LeRobot dataset's `meta` folder, in format v3.0 or v2.1."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from robolit.errors import RobolitError, unknown
from robolit.hub import folder_or_download
from robolit.storage import read_json, read_lines

VERSION, OLD_VERSION = "v3.0", "v2.1"
MAX_CHANNELS = 256  # A larger feature is a point cloud or the like.
BOOKKEEPING = ("timestamp", "frame_index", "episode_index", "index", "task_index")


def read_table(path: Path, columns: list[str] | None = None, **options: Any) -> pa.Table:
    try:
        return pq.read_table(path, columns=columns, **options)
    except (OSError, pa.ArrowException) as error:
        cause = "it is missing" if not path.exists() else str(error).splitlines()[0]
        raise RobolitError(f"{path} could not be read: {cause}. Copy or download the dataset again.") from None


@dataclass(frozen=True)
class Metadata:
    root: Path
    info: dict[str, Any]

    @classmethod
    def open(cls, source: str | Path) -> "Metadata":
        """`source` is a folder or, as a string, a Hub id."""
        folder = folder_or_download(source, "dataset", tag=VERSION)  # LeRobot tags a dataset with its format.
        if not (folder / "meta" / "info.json").is_file():
            raise RobolitError(f"{source} has no meta/info.json. Name a LeRobot dataset's folder, or its Hub id.")
        info = read_json(folder / "meta" / "info.json")
        if (version := str(info.get("codebase_version"))) != OLD_VERSION and not version.startswith("v3."):
            raise RobolitError(f"{source} is in LeRobot's format {version}; robolit reads {OLD_VERSION} and {VERSION}.")
        return cls(folder.resolve(), info)

    @property
    def is_old(self) -> bool:
        return self.info["codebase_version"] == OLD_VERSION

    @property
    def features(self) -> dict[str, Any]:
        return self.info["features"]

    @property
    def fps(self) -> float:
        if type(fps := self.info["fps"]) not in (int, float) or not 0 < fps < math.inf:
            raise RobolitError(f"{self.root}/meta/info.json gives a frame rate of {fps!r}.")
        return float(fps)

    @cached_property
    def episodes(self) -> list[dict[str, Any]]:
        if self.is_old:
            listed = read_lines(self.root / "meta" / "episodes.jsonl", drop_torn_end=False)
        else:
            paths = sorted(self.root.glob("meta/episodes/*/*.parquet"))
            listed = [entry for path in paths for entry in read_table(path).to_pandas().to_dict("records")]
        if not listed:
            raise RobolitError(f"{self.root} lists no episodes in meta/episodes. Was its recording finalised?")
        return sorted(listed, key=lambda entry: entry["episode_index"])

    def tasks(self) -> dict[int, Any]:
        if self.is_old:
            lines = read_lines(self.root / "meta" / "tasks.jsonl", drop_torn_end=False)
            return {line["task_index"]: line["task"] for line in lines}
        tasks: pd.DataFrame = read_table(self.root / "meta" / "tasks.parquet").to_pandas()
        return dict(zip(tasks["task_index"], tasks.get("task", tasks.index), strict=True))

    def file(self, episode: dict[str, Any], video: str | None = None) -> Path | None:
        """The episode's table, or one of its videos. None if the listing does not say where that is."""
        template, prefix = (self.info["video_path"], f"videos/{video}") if video else (self.info["data_path"], "data")
        index = int(episode["episode_index"])
        if self.is_old:
            numbers = {"episode_chunk": index // self.info["chunks_size"], "episode_index": index}
        elif f"{prefix}/file_index" in episode:
            chunk, file = int(episode[f"{prefix}/chunk_index"]), int(episode[f"{prefix}/file_index"])
            numbers = {"chunk_index": chunk, "file_index": file, "episode_chunk": chunk, "episode_file": file}
        else:
            return None
        return self.root / template.format(video_key=video, **numbers)

    def numeric_features(self) -> list[str]:
        return [
            key
            for key, feature in self.features.items()
            if feature["dtype"].startswith(("float", "int", "uint", "bool"))
            and key not in BOOKKEEPING
            and math.prod(feature["shape"]) <= MAX_CHANNELS
        ]

    def keys_of(self, chosen: tuple[str, ...], *usual: str) -> list[str]:
        """The features that make up the state, or the action."""
        numeric = self.numeric_features()
        for key in chosen:
            if key not in numeric:
                raise unknown("feature", key, numeric)
        whole = [key for key in usual if key in numeric][:1]
        parts = [key for key in numeric if key.startswith(tuple(f"{name}." for name in usual))]
        if not (keys := list(dict.fromkeys(chosen)) or whole or parts):
            raise RobolitError(
                f"{self.root} has no {usual[0]} feature. Name its parts with --{usual[0].rpartition('.')[2]}, "
                f"from: {', '.join(numeric)}."
            )
        return keys

    def camera_keys(self, chosen: tuple[str, ...]) -> dict[str, str]:
        """Each colour camera's feature, by its name."""
        found = {
            key.removeprefix("observation.").removeprefix("images."): key
            for key, feature in self.features.items()
            if feature["dtype"] in ("video", "image") and 3 in (*feature["shape"][:1], *feature["shape"][-1:])
        }
        aliases = {alias: name for name, key in found.items() for alias in (key.rpartition(".")[2], key)}
        wanted = [name if name in found else aliases.get(name, name) for name in chosen]
        for name in wanted:
            if name not in found:
                raise unknown("camera", name, found)
        return {name: key for name, key in found.items() if name in wanted or not wanted}

    def frame_size(self, key: str) -> tuple[int, int]:
        shape = self.features[key]["shape"]
        height, width = shape[1:] if shape[0] == 3 and shape[2] != 3 else shape[:2]
        return height, width

    def channel_names(self, key: str, size: int) -> list[str] | None:
        names = self.features[key].get("names") or []
        if isinstance(names, dict):
            names = [name for part, group in names.items() for name in (group if isinstance(group, list) else [part])]
        return [str(name) for name in names] if len(names) == size else None
