"""A LeRobot dataset's `meta` folder, in format v3.0, v2.1 or v2.0, with GR00T's additions."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.parquet as pq

from robolit.data.findings import some
from robolit.data.lerobot.files import reading, refuse_pointer
from robolit.errors import RobolitError, unknown
from robolit.hub import dataset_folder
from robolit.storage import read_json, read_lines

VERSIONS = ("v3.0", "v2.1", "v2.0")
MAX_CHANNELS = 256  # A larger feature is a point cloud or the like.
BOOKKEEPING = ("timestamp", "frame_index", "episode_index", "index", "task_index")
GROOT_FEATURES = {"state": "observation.state", "action": "action"}


def _is_depth(feature: dict[str, Any]) -> bool:
    marks = (feature.get("info") or {}) | (feature.get("video_info") or {})
    return bool(marks.get("is_depth_map") or marks.get("video.is_depth_map"))


def _flat(names: Any) -> list[str]:
    if isinstance(names, dict):
        names = [group if isinstance(group, list | dict) else part for part, group in names.items()]
    return [name for group in names for name in _flat(group)] if isinstance(names, list) else [str(names)]


@dataclass(frozen=True)
class Metadata:
    """What a dataset says about itself.

    Attributes:
        root: Its folder.
        info: The contents of meta/info.json.
        chosen: The only episodes to read, if not all.
    """

    root: Path
    info: dict[str, Any]
    chosen: frozenset[int] | None = None

    @classmethod
    def open(cls, source: str | Path) -> "Metadata":
        """Finds a dataset, and refuses a format that cannot be read. `source` is a folder or, as a string, an id."""
        folder = dataset_folder(source, VERSIONS)  # LeRobot tags a dataset with its format.
        if not (path := folder / "meta" / "info.json").is_file():
            if (folder / "meta_data" / "info.json").is_file():
                raise RobolitError(f"{source} is in LeRobot's format v1; robolit reads {', '.join(VERSIONS)}.")
            inside = some(sorted(path.parents[1] for path in folder.glob("*/meta/info.json")))
            hint = f", such as {inside}" if inside else ", or its Hub id"
            raise RobolitError(f"{source} has no meta/info.json. Name a LeRobot dataset's folder{hint}.")
        refuse_pointer(path)
        info = read_json(path)
        if not (version := str(info.get("codebase_version"))).startswith(("v2.", "v3.")):
            raise RobolitError(f"{source} is in LeRobot's format {version}; robolit reads {', '.join(VERSIONS)}.")
        if info.get("storage_format") == "lance" or (any(folder.glob("*.lance")) and not (folder / "data").is_dir()):
            raise RobolitError(
                f"{source} is stored in the Lance format, which robolit does not read. "
                "Use a copy in LeRobot's default layout, of Parquet tables and MP4 videos."
            )
        return cls(folder.resolve(), info)

    @property
    def is_old(self) -> bool:
        """Whether it is in v2.x, where each episode has its own table and videos."""
        return self.info["codebase_version"].startswith("v2.")

    @property
    def features(self) -> dict[str, Any]:
        """Each column's and camera's `dtype`, `shape` and `names`."""
        return self.info["features"]

    @property
    def fps(self) -> float:
        """The rows a second that it claims."""
        if type(fps := self.info["fps"]) not in (int, float) or not 0 < fps < math.inf:
            raise RobolitError(f"{self.root}/meta/info.json gives a frame rate of {fps!r}.")
        return float(fps)

    @cached_property
    def modality(self) -> dict[str, Any]:
        """GR00T's meta/modality.json, or nothing."""
        refuse_pointer(path := self.root / "meta" / "modality.json")
        return read_json(path) if path.is_file() else {}

    def lines(self, name: str) -> list[Any]:
        """The records of a JSON Lines file in `meta`; none if it is absent."""
        refuse_pointer(path := self.root / "meta" / name)
        return read_lines(path, drop_torn_end=False)

    @cached_property
    def episodes(self) -> dict[int, dict[str, Any]]:
        """The entries of the episodes that are to be read."""
        return {index: entry for index, entry in self.listing.items() if self.chosen is None or index in self.chosen}

    @cached_property
    def listing(self) -> dict[int, dict[str, Any]]:
        """Each episode's entry by its number, in order. Of two entries, the later counts."""
        listed = self.lines("episodes.jsonl") if self.is_old else []
        for path in [] if self.is_old else sorted(self.root.glob("meta/episodes/*/[!.]*.parquet")):
            otherwise = "delete it to go on without the episodes that it lists" * bool(listed)
            with reading(path, otherwise), pq.ParquetFile(path) as file:
                listed += file.read([x for x in file.schema_arrow.names if not x.startswith("stats/")]).to_pylist()
        if not listed:
            raise RobolitError(f"{self.root} lists no episodes in meta/episodes. Was its recording finalised?")
        return dict(sorted({int(entry["episode_index"]): entry for entry in listed}.items()))

    def tasks(self) -> dict[int, Any]:
        """Each instruction by its task_index; none if the file is absent."""
        if self.is_old or not (path := self.root / "meta" / "tasks.parquet").exists():
            return {line["task_index"]: line["task"] for line in self.lines("tasks.jsonl")}
        with reading(path):
            tasks = pd.read_parquet(path)
        return dict(zip(tasks["task_index"], tasks.get("task", tasks.index), strict=True))

    def instruction_keys(self) -> list[str]:
        """The columns that may hold each row's instruction or its task_index, the most trusted first."""
        declared = [
            (entry or {}).get("original_key") or f"annotation.{name}"
            for name, entry in (self.modality.get("annotation") or {}).items()
            if name.endswith("task_description")
        ]
        return [*declared, "task_index", *(key for key in self.features if key.endswith("task_description"))]

    def file(self, episode: dict[str, Any], video: str | None = None) -> Path | None:
        """The table of an entry of the listing, or its video of the feature `video`. None if it does not say."""
        name, prefix = ("video_path", f"videos/{video}") if video else ("data_path", "data")
        index = int(episode["episode_index"])
        if self.is_old:
            chunk, file = index // (self.info.get("chunks_size") or 1000), index
        elif pd.notna(episode.get(f"{prefix}/file_index")):
            chunk, file = int(episode[f"{prefix}/chunk_index"]), int(episode[f"{prefix}/file_index"])
        else:
            return None
        known = {"chunk_index": chunk, "episode_chunk": chunk, "file_index": file, "episode_file": file}
        known |= {"episode_index": index}
        try:
            return self.root / self.info.get(name, "{").format(video_key=video, camera_key=video, **known)
        except (KeyError, IndexError, ValueError, AttributeError):
            raise RobolitError(
                f"The {name} in {self.root}/meta/info.json is {self.info.get(name)!r}. It must be a path whose "
                f"placeholders are among video_key, {', '.join(known)}."
            ) from None

    def numeric_features(self) -> list[str]:
        """The features that could be part of a state, an action or a pose."""
        return [
            key
            for key, feature in self.features.items()
            if (feature["dtype"].startswith(("float", "int", "uint", "bool")) or key in GROOT_FEATURES.values())
            and key not in BOOKKEEPING
            and math.prod(feature.get("shape") or ()) <= MAX_CHANNELS
        ]

    def keys_of(self, chosen: tuple[str, ...], *usual: str) -> list[str]:
        """The features that make up the state, or the action: those `chosen`, or a `usual` one, or its parts."""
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
        """Each camera's feature, by its name: those `chosen`, or else all that are not marked as depth."""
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
        wanted = wanted or [name for name, key in found.items() if not _is_depth(self.features[key])]
        return {name: key for name, key in found.items() if name in wanted}

    def frame_size(self, key: str) -> tuple[int, int]:
        """The height and width that it claims for a camera's feature."""
        shape = self.features[key]["shape"]
        height, width = shape[1:] if shape[0] == 3 and shape[2] != 3 else shape[:2]
        return height, width

    def channel_names(self, key: str, size: int) -> list[str] | None:
        """The names of a feature's `size` channels, however they are nested, or None if they are not all named."""
        if len(names := _flat(self.features[key].get("names") or [])) == size:
            return names
        named = {
            channel: name if part["end"] - part["start"] == 1 else f"{name}[{channel - part['start']}]"
            for kind, usual in GROOT_FEATURES.items()
            for name, part in self.modality.get(kind, {}).items()
            if (part.get("original_key") or usual) == key
            for channel in range(part.get("start", 0), min(part.get("end", 0), size))
        }
        return [named[channel] for channel in range(size)] if set(named) == set(range(size)) else None
