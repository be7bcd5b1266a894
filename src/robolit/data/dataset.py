"""A LeRobot v3.0 dataset's tables, read whole. Opening one decodes no image."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from robolit.data.libero_labels import FPS, is_libero, native_gripper
from robolit.errors import RobolitError
from robolit.hub import folder_or_download
from robolit.progress import note
from robolit.storage import read_json

VERSION = "v3.0"
PROVENANCE = "meta/robolit.json"


@dataclass(frozen=True)
class Footage:
    """Where one camera's frames of one episode are: in a video from `start` seconds on, or in a table."""

    key: str
    path: Path
    start: float | None


@dataclass(frozen=True)
class Episode:
    index: int
    rows: range  # in the dataset's arrays
    footage: dict[str, Footage]


@dataclass(frozen=True)
class Dataset:
    root: Path
    fps: float  # the robot's true control rate
    video_fps: float  # the rate that the files claim
    episodes: list[Episode]
    cameras: dict[str, tuple[int, int]]  # height and width
    state_names: list[str]
    states: np.ndarray  # (frames, state size)
    actions: np.ndarray  # (frames, action size)
    instructions: list[str]  # one a frame
    # For simulated data, the "simulator" and "render" that made it.
    origin: dict[str, str]
    fingerprint: str

    @property
    def last_rows(self) -> np.ndarray:
        """For each row, the last of its episode."""
        return np.concatenate([np.full(len(episode.rows), episode.rows[-1]) for episode in self.episodes])


def locate(source: str | Path) -> Path:
    folder = folder_or_download(source, "dataset", tag=VERSION)  # LeRobot tags a dataset with its format.
    if not (folder / "meta" / "info.json").is_file():
        raise RobolitError(f"{source} has no meta/info.json. Name a LeRobot dataset's folder, or its Hub id.")
    return folder.resolve()


def read_table(path: Path, columns: list[str] | None = None, **options: Any) -> pa.Table:
    try:
        return pq.read_table(path, columns=columns, **options)
    except (OSError, pa.ArrowException) as error:
        cause = "it is missing" if not path.exists() else str(error).splitlines()[0]
        raise RobolitError(f"{path} could not be read: {cause}. Copy or download the dataset again.") from None


def _key(features: dict[str, Any], root: Path, *names: str) -> str:
    for name in names:
        if name in features:
            return name
    raise RobolitError(f"{root} has no {names[0]} feature. It has: {', '.join(features)}.")


def _matrix(table: pd.DataFrame, key: str, root: Path) -> np.ndarray:
    try:
        matrix = np.stack(table[key]).astype(np.float32).reshape(len(table), -1)
    except (ValueError, TypeError):
        raise RobolitError(f"{key} in {root} does not hold the same count of numbers in every frame.") from None
    for row in np.flatnonzero(~np.isfinite(matrix).all(axis=1))[:1]:
        episode, frame = table["episode_index"].iloc[row], table["frame_index"].iloc[row]
        raise RobolitError(
            f"{key} in {root} is NaN or infinite in episode {episode}, frame {frame}. "
            "Remove that episode with `lerobot-edit-dataset`."
        )
    return matrix


def _names(feature: dict[str, Any], size: int) -> list[str]:
    names = feature.get("names") or []
    if isinstance(names, dict):
        names = [name for key, group in names.items() for name in (group if isinstance(group, list) else [key])]
    return [str(name) for name in names] if len(names) == size else [f"state[{i}]" for i in range(size)]


def _frame_size(feature: dict[str, Any]) -> tuple[int, int]:
    shape = feature["shape"]
    height, width = shape[1:] if shape[0] == 3 and shape[2] != 3 else shape[:2]
    return height, width


def _instructions(root: Path, task_indices: pd.Series) -> list[str]:
    tasks = read_table(root / "meta" / "tasks.parquet").to_pandas()
    texts = tasks.get("task", tasks.index)
    text_of = dict(zip(tasks["task_index"], texts, strict=True))
    for index in task_indices.unique():
        if not isinstance(text_of.get(index), str):
            raise RobolitError(f"{root}/meta/tasks.parquet has no instruction for task_index {index}.")
    return [text_of[index] for index in task_indices]


def _ends(path: Path, count: int = 2**18) -> bytes:
    """Reading every video whole would take minutes. Its index, at one end, changes with any of its frames."""
    size = path.stat().st_size
    with path.open("rb") as file:
        head = file.read(count)
        file.seek(max(0, size - count))
        return str(size).encode() + head + file.read()


def _read(root: Path) -> Dataset:
    info = read_json(root / "meta" / "info.json")
    if not str(info["codebase_version"]).startswith("v3."):
        raise RobolitError(
            f"{root} is in LeRobot's format {info['codebase_version']}; robolit reads {VERSION}. Convert a copy with "
            "`python -m lerobot.scripts.convert_dataset_v21_to_v30 --repo-id NAME --root COPY --push-to-hub false`."
        )
    features = info["features"]
    state_key, action_key = (
        _key(features, root, "observation.state", "state"),
        _key(features, root, "action", "actions"),
    )
    camera_keys = {
        key.removeprefix("observation.").removeprefix("images."): key
        for key, feature in features.items()
        if feature["dtype"] in ("video", "image") and 3 in (feature["shape"][0], feature["shape"][-1])  # No depth.
    }
    listings = [read_table(path).to_pandas() for path in sorted(root.glob("meta/episodes/*/*.parquet"))]
    if not sum(map(len, listings)):
        raise RobolitError(f"{root} lists no episodes in meta/episodes. Was its recording finalised?")
    listed = pd.concat(listings).sort_values("episode_index").to_dict("records")

    def file(episode: dict[str, Any], template: str, prefix: str, **names: str) -> Path:
        numbers = {name: int(episode[f"{prefix}/{name}"]) for name in ("chunk_index", "file_index")}
        return root / info[template].format(**numbers, **names)

    def footage(episode: dict[str, Any], key: str, table_path: Path) -> Footage:
        if features[key]["dtype"] == "image":
            return Footage(key, table_path, None)
        path = file(episode, "video_path", f"videos/{key}", video_key=key)
        return Footage(key, path, float(episode[f"videos/{key}/from_timestamp"]))

    # The rows say which table holds an episode; the listing only says which tables must exist.
    columns = ["episode_index", "frame_index", "task_index", state_key, action_key]
    paths = sorted({file(episode, "data_path", "data") for episode in listed} | set(root.glob("data/*/*.parquet")))
    table = pd.concat(read_table(path, columns).to_pandas().assign(path=path) for path in paths)
    table = table[table["episode_index"].isin([episode["episode_index"] for episode in listed])]
    table = table.sort_values(["episode_index", "frame_index"])

    episodes, counts, first = [], table["episode_index"].value_counts(), 0
    for entry in listed:
        index, length = int(entry["episode_index"]), int(entry["length"])
        if counts.get(index, 0) != length or not length:
            raise RobolitError(
                f"Episode {index} of {root} has {counts.get(index, 0)} rows, but its listing says {length}. "
                "Copy or download the dataset again."
            )
        sources = {name: footage(entry, key, table["path"].iloc[first]) for name, key in camera_keys.items()}
        episodes.append(Episode(index, range(first, first + length), sources))
        first += length

    states, actions = _matrix(table, state_key, root), _matrix(table, action_key, root)
    instructions = _instructions(root, table["task_index"])
    fps, origin = float(info["fps"]), {}
    if not fps > 0:
        raise RobolitError(f"{root}/meta/info.json gives a frame rate of {fps}.")
    if (root / PROVENANCE).exists():
        provenance = read_json(root / PROVENANCE)
        origin = {key: provenance[key] for key in ("simulator", "render")}
    elif is_libero(states, actions):
        fps, origin, actions = FPS, {"simulator": "libero", "render": "stock"}, native_gripper(states, actions)
        note(f"This is LIBERO: {FPS} Hz, with the rotation as axis-angle, whatever its labels say.")

    digest = hashlib.sha256(states.tobytes() + actions.tobytes())
    digest.update(repr((instructions, [len(episode.rows) for episode in episodes], fps, origin)).encode())
    digest.update(repr(list(camera_keys)).encode())
    for path in sorted({source.path for episode in episodes for source in episode.footage.values()}):
        digest.update(_ends(path) if path.is_file() else b"")
    return Dataset(
        root=root,
        fps=fps,
        video_fps=float(info["fps"]),
        episodes=episodes,
        cameras={name: _frame_size(features[key]) for name, key in camera_keys.items()},
        state_names=_names(features[state_key], states.shape[1]),
        states=states,
        actions=actions,
        instructions=instructions,
        origin=origin,
        fingerprint=digest.hexdigest()[:16],
    )


def open_dataset(source: str | Path) -> Dataset:
    """`source` is a folder or, as a string, a Hub id. The dataset is never changed."""
    root = locate(source)
    try:
        return _read(root)
    except KeyError as error:
        raise RobolitError(f"The metadata of {root} lacks {error}, which a LeRobot {VERSION} dataset has.") from None
