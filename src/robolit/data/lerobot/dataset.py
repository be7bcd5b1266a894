"""A LeRobot dataset's tables, read whole. Reading one decodes no image, and never changes it."""

import hashlib
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from robolit.data.config import DataOptions
from robolit.data.findings import Findings, some
from robolit.data.lerobot.libero_labels import FPS, is_libero, native_gripper
from robolit.data.lerobot.metadata import Metadata, read_table
from robolit.errors import RobolitError
from robolit.progress import note
from robolit.storage import read_json

PROVENANCE = "meta/robolit.json"


@dataclass(frozen=True)
class VideoSource:
    """Where one camera's frames of one episode are: in a video from `start` seconds on, or in a table."""

    key: str
    path: Path
    episode: int  # as that file counts
    fps: float  # the rate that the file claims
    start: float | None = None
    end: float | None = None


@dataclass(frozen=True)
class Episode:
    index: int
    rows: range  # in the dataset's arrays
    footage: dict[str, VideoSource]


class Channels(NamedTuple):
    names: list[str]
    values: np.ndarray  # (frames, channels)


@dataclass(frozen=True)
class Dataset:
    root: Path
    fps: float  # the robot's true control rate
    robot: str
    episodes: list[Episode]
    cameras: dict[str, tuple[int, int]]  # height and width
    features: dict[str, Channels]  # all that are numbers
    state_keys: list[str]
    state_names: list[str]
    states: np.ndarray  # (frames, state size)
    action_keys: list[str]
    action_names: list[str]
    actions: np.ndarray  # (frames, action size)
    timestamps: np.ndarray | None
    instructions: list[str]  # one a frame
    # For simulated data, the "simulator" and "render" that made it.
    origin: dict[str, str]
    fingerprint: str
    sizes_vary: bool = False  # between the datasets that were joined

    @property
    def last_rows(self) -> np.ndarray:
        """For each row, the last of its episode."""
        return np.concatenate([np.full(len(episode.rows), episode.rows[-1]) for episode in self.episodes])

    def require_finite(self, name: str, values: np.ndarray) -> None:
        if len(rows := np.flatnonzero(~np.isfinite(values).all(axis=1))):
            places = np.searchsorted([episode.rows.stop for episode in self.episodes], rows, side="right")
            first, *others = (self.episodes[place] for place in np.unique(places))
            also = f", and in episodes {some(episode.index for episode in others)}" * bool(others)
            raise RobolitError(
                f"{name} in {self.root} is NaN or infinite in episode {first.index}, frame "
                f"{rows[0] - first.rows.start}{also}. Remove such episodes with `lerobot-edit-dataset`."
            )


def is_blank(instruction: str) -> bool:
    return not any(map(str.isalnum, instruction))


def _rows(meta: Metadata, required: list[str]) -> pd.DataFrame:
    """The rows say which table holds an episode; the listing only says which tables must exist."""
    paths = {path for episode in meta.episodes if (path := meta.file(episode))} | set(
        meta.root.glob("data/*/*.parquet")
    )
    if not paths:
        raise RobolitError(f"{meta.root} has no tables in its data folder. Copy or download the dataset again.")
    stored = read_table(min(paths), filters=[("frame_index", "<", 0)]).schema.names
    optional = [key for key in ("timestamp", *meta.numeric_features()) if key in stored]
    columns = list(dict.fromkeys(["episode_index", "frame_index", "task_index", *required, *optional]))
    table = pd.concat(read_table(path, columns).to_pandas().assign(_path=path) for path in sorted(paths))
    table = table[table["episode_index"].isin([episode["episode_index"] for episode in meta.episodes])]
    return table.sort_values(["episode_index", "frame_index"])


def _channels(meta: Metadata, table: pd.DataFrame, key: str, findings: Findings) -> Channels:
    try:
        values = np.stack(table[key].to_numpy()).astype(np.float32).reshape(len(table), -1)
    except (ValueError, TypeError):
        raise RobolitError(f"{key} in {meta.root} does not hold the same count of numbers in every frame.") from None
    size, shape = values.shape[1], meta.features[key]["shape"]
    if not shape or math.prod(shape) != size:
        findings.warnings.append(
            f"meta/info.json gives {key} the shape {shape}, which LeRobot refuses; it is read as [{size}]."
        )
    label = key.removeprefix("observation.").removeprefix("state.").removeprefix("action.")
    names = meta.channel_names(key, size) or [f"{label}[{index}]" for index in range(size)]
    return Channels(names, values)


def _joined(features: dict[str, Channels], keys: list[str]) -> Channels:
    names = [name for key in keys for name in features[key].names]
    if len(keys) > 1 and len(set(names)) < len(names):
        names = [f"{key.rpartition('.')[2]}.{name}" for key in keys for name in features[key].names]
    return Channels(names, np.hstack([features[key].values for key in keys]))


def _footage(meta: Metadata, entry: dict[str, Any], key: str, table: Path) -> VideoSource | None:
    index = int(entry["episode_index"])
    if meta.features[key]["dtype"] == "image":
        return VideoSource(key, table, index, meta.fps)
    if (path := meta.file(entry, key)) is None:
        return None
    if meta.is_old:
        return VideoSource(key, path, index, meta.fps, 0.0)
    start, end = float(entry[f"videos/{key}/from_timestamp"]), entry.get(f"videos/{key}/to_timestamp")
    return VideoSource(key, path, index, meta.fps, start, end)


def _episodes(meta: Metadata, table: pd.DataFrame, cameras: dict[str, str], findings: Findings) -> list[Episode]:
    episodes, counts, first, paths = [], table["episode_index"].value_counts().to_dict(), 0, table["_path"].to_numpy()
    for entry in meta.episodes:
        index, length = int(entry["episode_index"]), int(entry["length"])
        if (count := counts.pop(index, 0)) != length or not length:
            findings.errors.append(
                f"Episode {index} of {meta.root} has {count} rows, but its listing says {length}. "
                "Copy or download the dataset again."
            )
        if count:
            found = {name: _footage(meta, entry, key, paths[first]) for name, key in cameras.items()}
            episodes.append(Episode(index, range(first, first + count), {name: x for name, x in found.items() if x}))
            first += count
    if not episodes:
        raise RobolitError(f"The tables of {meta.root} hold none of its episodes.")
    return episodes


def _instructions(meta: Metadata, indices: pd.Series, otherwise: str | None, findings: Findings) -> list[str]:
    tasks, texts = meta.tasks(), {}
    for index in indices.unique():
        text = tasks.get(index)
        if not isinstance(text, str) and not otherwise:
            findings.errors.append(
                f"{meta.root}/meta/tasks has no instruction for task_index {index}. Pass --instruction."
            )
        text = text if isinstance(text, str) else ""
        texts[index] = otherwise if otherwise and is_blank(text) else text
    return [texts[index] for index in indices]


def _ends(path: Path, count: int = 2**18) -> bytes:
    """Reading every video whole would take minutes. Its index, at one end, changes with any of its frames."""
    size = path.stat().st_size
    with path.open("rb") as file:
        head = file.read(count)
        file.seek(max(0, size - count))
        return str(size).encode() + head + file.read()


def _read(meta: Metadata, options: DataOptions, findings: Findings) -> Dataset:
    state_keys = meta.keys_of(options.state, "observation.state", "state")
    action_keys = meta.keys_of(options.action, "action", "actions")
    cameras, fps, origin = meta.camera_keys(options.cameras), meta.fps, {}
    table, features = _rows(meta, state_keys + action_keys), {}
    episodes = _episodes(meta, table, cameras, findings)
    for key in (key for key in meta.numeric_features() if key in table):
        try:
            features[key] = _channels(meta, table, key, findings)
        except RobolitError:
            if key in state_keys + action_keys:
                raise
    (state_names, states), (action_names, actions) = _joined(features, state_keys), _joined(features, action_keys)
    instructions = _instructions(meta, table["task_index"], options.instruction, findings)
    if (meta.root / PROVENANCE).exists():
        provenance = read_json(meta.root / PROVENANCE)
        origin = {key: provenance[key] for key in ("simulator", "render")}
    elif is_libero(states, actions):
        fps, origin, actions = FPS, {"simulator": "libero", "render": "stock"}, native_gripper(states, actions)
        note(f"This is LIBERO: {FPS} Hz, with the rotation as axis-angle, whatever its labels say.")

    digest = hashlib.sha256(states.tobytes() + actions.tobytes())
    digest.update(repr((instructions, [len(episode.rows) for episode in episodes], fps, origin)).encode())
    digest.update(repr(list(cameras)).encode())
    for path in sorted({source.path for episode in episodes for source in episode.footage.values()}):
        digest.update(_ends(path) if path.is_file() else b"")
    return Dataset(
        root=meta.root,
        fps=fps,
        robot=str(meta.info.get("robot_type") or ""),
        episodes=episodes,
        cameras={name: meta.frame_size(key) for name, key in cameras.items()},
        features=features,
        state_keys=state_keys,
        state_names=state_names,
        states=states,
        action_keys=action_keys,
        action_names=action_names,
        actions=actions,
        timestamps=np.hstack(table["timestamp"].to_numpy()).astype(float) if "timestamp" in table else None,
        instructions=instructions,
        origin=origin,
        fingerprint=digest.hexdigest()[:16],
    )


def read_dataset(meta: Metadata, options: DataOptions, findings: Findings) -> Dataset:
    """Notes what is wrong, and raises only where it cannot read on."""
    try:
        dataset = _read(meta, options, findings)
    except KeyError as error:
        raise RobolitError(f"The metadata of {meta.root} lacks {error}, which a LeRobot dataset has.") from None
    except (TypeError, ValueError, AttributeError) as error:
        raise RobolitError(f"The metadata of {meta.root} is not laid out as LeRobot's is: {error}.") from None
    for key in dataset.state_keys + dataset.action_keys:
        with findings.noting():
            dataset.require_finite(key, dataset.features[key].values)
    return dataset


def open_dataset(source: str | Path, options: DataOptions | None = None) -> Dataset:
    """One dataset, as it lies. `robolit.data.validation` also looks at its videos and finds its goal."""
    dataset = read_dataset(Metadata.open(source), options or DataOptions(), findings := Findings())
    findings.require_none()
    return dataset
