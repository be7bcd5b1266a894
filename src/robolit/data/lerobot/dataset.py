"""A LeRobot dataset's tables, read whole. Reading a dataset never changes it."""

import hashlib
import math
from bisect import bisect_right
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from robolit.data.config import DataOptions
from robolit.data.findings import Findings, some
from robolit.data.lerobot.files import reading
from robolit.data.lerobot.footage import ImageSource, MediaFile, VideoSource
from robolit.data.lerobot.libero_labels import FPS, is_libero, native_gripper
from robolit.data.lerobot.metadata import Metadata
from robolit.data.lerobot.tables import Rows, read_rows, stacked
from robolit.errors import RobolitError
from robolit.progress import note
from robolit.storage import read_json

PROVENANCE = "meta/robolit.json"


@dataclass(frozen=True)
class Episode:
    """One demonstration.

    Attributes:
        index: The dataset's own number for it. Where datasets are joined, episodes are numbered anew from 0.
        rows: Its rows in the dataset's arrays.
        footage: Where each camera's frames are.
    """

    index: int
    rows: range
    footage: dict[str, VideoSource | ImageSource]


class Channels(NamedTuple):
    """Named numbers in every frame: `values` is (frames, channels)."""

    names: list[str]
    values: np.ndarray


@dataclass(frozen=True)
class Dataset:
    """All of a dataset but its pixels, in the units in which it was recorded.

    Attributes:
        root: Its folder.
        fps: The robot's true control rate, in Hz.
        robot: The robot's type, or "".
        episodes: In the order of their rows.
        cameras: Each camera's height and width, in pixels.
        features: All that are numbers.
        state_keys: The features that make up the state; `action_keys` likewise.
        state_names: The name of each channel of `states`; `action_names` likewise.
        states: (frames, state size).
        actions: (frames, action size).
        timestamps: (frames,) Seconds since the episode's video began, if they are stored.
        instructions: One a frame.
        origin: For simulated data, the "simulator" and "render" that made it.
        fingerprint: Names the dataset, wherever it lies. Stored runs are tied to it, so its recipe must not change.
        sizes_vary: Whether the datasets that were joined differ in their cameras' sizes.
    """

    root: Path
    fps: float
    robot: str
    episodes: list[Episode]
    cameras: dict[str, tuple[int, int]]
    features: dict[str, Channels]
    state_keys: list[str]
    state_names: list[str]
    states: np.ndarray
    action_keys: list[str]
    action_names: list[str]
    actions: np.ndarray
    timestamps: np.ndarray | None
    instructions: list[str]
    origin: dict[str, str]
    fingerprint: str
    sizes_vary: bool = False

    @property
    def last_rows(self) -> np.ndarray:
        """(frames,) For each row, the last of its episode."""
        return np.concatenate([np.full(len(episode.rows), episode.rows[-1]) for episode in self.episodes])

    @cached_property
    def frames_digest(self) -> str:
        """Names the pixels that each row gets, for keying caches. Unlike `fingerprint`, it reads every video whole."""
        digest = hashlib.sha256()
        for episode in self.episodes:
            for camera, source in episode.footage.items():
                digest.update(f"{episode.index} {camera}".encode() + source.file.checksum + source.identity)
        return digest.hexdigest()[:16]

    def require_finite(self, name: str, values: np.ndarray) -> None:
        """Raises, naming the episode and frame, if the (frames, channels) `values` hold NaN or infinity."""
        if len(rows := np.flatnonzero(~np.isfinite(values).all(axis=1))):
            places = np.searchsorted([episode.rows.stop for episode in self.episodes], rows, side="right")
            first, *others = (self.episodes[place] for place in np.unique(places))
            also = f", and in episodes {some(episode.index for episode in others)}" * bool(others)
            raise RobolitError(
                f"{name} in {self.root} is NaN or infinite in episode {first.index}, frame "
                f"{rows[0] - first.rows.start}{also}. Leave such episodes out with --exclude-episodes."
            )


def is_blank(instruction: str) -> bool:
    """Whether it has no letter or digit."""
    return not any(map(str.isalnum, instruction))


def _channels(meta: Metadata, parts: list[Rows], key: str, findings: Findings) -> Channels:
    if lacking := [rows.path for rows in parts if key not in rows.columns]:
        raise RobolitError(f"{lacking[0]} has no column {key}, although meta/info.json lists it.")
    if (values := stacked(parts, key)) is None or values.dtype.kind not in "fiub":
        raise RobolitError(f"{key} in {meta.root} does not hold the same count of numbers in every frame.")
    size, shape = values.shape[1], meta.features[key].get("shape", values.shape[1:])
    if not shape or math.prod(shape) != size:
        findings.warnings.append(
            f"meta/info.json gives {key} the shape {shape}, which LeRobot refuses; it is read as [{size}]."
        )
    label = key.removeprefix("observation.").removeprefix("state.").removeprefix("action.")
    names = meta.channel_names(key, size) or [f"{label}[{index}]" for index in range(size)]
    return Channels(names, values.astype(np.float32))


def _joined(features: dict[str, Channels], keys: list[str]) -> Channels:
    names = [name for key in keys for name in features[key].names]
    if len(keys) > 1 and len(set(names)) < len(names):
        names = [f"{key.rpartition('.')[2]}.{name}" for key in keys for name in features[key].names]
    return Channels(names, np.hstack([features[key].values for key in keys]))


def _timestamps(rows: Rows, fps: float) -> np.ndarray:
    if (times := rows.scalar("timestamp")) is not None:
        return times.astype(float)
    return (np.arange(len(rows.places)) if (steps := rows.scalar("frame_index")) is None else steps) / fps


def _footage(meta: Metadata, tables: dict[int, Rows], key: str) -> dict[int, VideoSource | ImageSource]:
    """One camera's, by episode, for those whose video the listing names."""
    shared, fps = cache(MediaFile), meta.fps
    if meta.features[key]["dtype"] == "image":
        if split := [index for index, rows in tables.items() if rows.split]:
            raise RobolitError(f"The images of episodes {some(split)} of {meta.root} are split over several tables.")
        return {index: ImageSource(shared(rows.path), key, rows.places, meta.root) for index, rows in tables.items()}
    spans: dict[Path, dict[int, tuple[float, float]]] = defaultdict(dict)
    for index, entry in meta.listing.items():
        if path := meta.file(entry, key):
            start = 0.0 if meta.is_old else float(entry[f"videos/{key}/from_timestamp"])
            end = entry.get(f"videos/{key}/to_timestamp", math.inf)
            spans[path][index] = start, math.inf if pd.isna(end) else float(end)
    found: dict[int, VideoSource | ImageSource] = {}
    for path, own in spans.items():
        starts = sorted(start for start, _ in own.values())
        for index in filter(tables.__contains__, own):
            start, end = own[index]
            following = starts[place] if (place := bisect_right(starts, start)) < len(starts) else math.inf
            times = _timestamps(tables[index], fps)
            end = end if end < math.inf else following - 1 / fps
            found[index] = VideoSource(shared(path), index, fps, times, start, end, following)
    return found


def _frame_size(
    meta: Metadata, key: str, source: VideoSource | ImageSource | None, findings: Findings
) -> tuple[int, int]:
    """That of the frames themselves. What keeps them from being read is for the checks to name."""
    size = claimed = meta.frame_size(key)
    with suppress(RobolitError):
        if isinstance(source, ImageSource):
            height, width, _ = next(source.read([0])).shape
            size = height, width
        elif source:
            with reading(source.file.path), source.file.open_video() as container:
                size = container.streams.video[0].height, container.streams.video[0].width
    if size != claimed and all(size):
        findings.warnings.append(f"{key} is {size[0]} by {size[1]}, although meta/info.json says {claimed}.")
    return size if all(size) else claimed


def _instructions(meta: Metadata, tables: dict[int, Rows], otherwise: str | None, findings: Findings) -> list[str]:
    tasks, keys, instructions, unknown = meta.tasks(), meta.instruction_keys(), [], []
    for index, rows in tables.items():
        listed = meta.episodes[index].get("tasks") or list(tasks.values())
        listed = [listed] if isinstance(listed, str) else listed
        sole = listed[0] if len(listed) == 1 else None
        column = next((values.tolist() for key in keys if (values := rows.scalar(key)) is not None), None)
        texts = {}
        for value in dict.fromkeys(column or [None]):
            text = value if isinstance(value, str) else tasks.get(value) if column and tasks else sole
            if not isinstance(text, str):
                text = ""
                unknown.append(
                    f"{meta.root}/meta/tasks has no instruction for task_index {value}."
                    if column
                    else f"The tables of {meta.root} have no task_index column, and its listing names no single task."
                )
            texts[value] = otherwise if otherwise and is_blank(text) else text
        instructions += [texts[value] for value in column or [None] * len(rows.places)]
    if unknown and not otherwise:
        findings.errors.append(f"{unknown[0]} Pass --instruction.")
    return instructions


def _ends(path: Path, count: int = 2**18) -> bytes:
    """A file's share of the fingerprint."""
    size = path.stat().st_size
    with reading(path), path.open("rb") as file:
        head = file.read(count)
        file.seek(max(0, size - count))
        return str(size).encode() + head + file.read()


def _read(meta: Metadata, options: DataOptions, findings: Findings) -> Dataset:
    state_keys = meta.keys_of(options.state, "observation.state", "state")
    action_keys = meta.keys_of(options.action, "action", "actions")
    cameras, fps, origin = meta.camera_keys(options.cameras), meta.fps, {}
    tables = read_rows(meta, ["timestamp", *meta.instruction_keys(), *meta.numeric_features()], findings)
    footage, parts = {name: _footage(meta, tables, key) for name, key in cameras.items()}, list(tables.values())
    episodes, features, count = list[Episode](), {}, 0
    for index, rows in tables.items():
        own = {name: sources[index] for name, sources in footage.items() if index in sources}
        episodes.append(Episode(index, range(count, count := count + len(rows.places)), own))
    for key in meta.numeric_features():
        try:
            features[key] = _channels(meta, parts, key, findings)
        except RobolitError:
            if key in state_keys + action_keys:
                raise
    (state_names, states), (action_names, actions) = _joined(features, state_keys), _joined(features, action_keys)
    instructions = _instructions(meta, tables, options.instruction, findings)
    if (meta.root / PROVENANCE).exists():
        provenance = read_json(meta.root / PROVENANCE)
        origin = {key: provenance[key] for key in ("simulator", "render")}
    elif is_libero(states, actions, fps, [episode.rows.start for episode in episodes]):
        fps, origin, actions = FPS, {"simulator": "libero", "render": "stock"}, native_gripper(states, actions)
        note(f"This is LIBERO: {FPS} Hz, with the rotation as axis-angle, whatever its labels say.")

    digest = hashlib.sha256(states.tobytes() + actions.tobytes())
    digest.update(repr((instructions, [len(episode.rows) for episode in episodes], fps, origin)).encode())
    digest.update(repr(list(cameras)).encode())
    for path in sorted({source.file.path for episode in episodes for source in episode.footage.values()}):
        digest.update(_ends(path) if path.is_file() else b"")
    return Dataset(
        root=meta.root,
        fps=fps,
        robot=str(meta.info.get("robot_type") or ""),
        episodes=episodes,
        cameras={
            name: _frame_size(meta, key, episodes[0].footage.get(name), findings) for name, key in cameras.items()
        },
        features=features,
        state_keys=state_keys,
        state_names=state_names,
        states=states,
        action_keys=action_keys,
        action_names=action_names,
        actions=actions,
        timestamps=None if (times := stacked(parts, "timestamp")) is None else times[:, 0].astype(float),
        instructions=instructions,
        origin=origin,
        fingerprint=digest.hexdigest()[:16],
    )


def read_dataset(meta: Metadata, options: DataOptions, findings: Findings) -> Dataset:
    """Reads the tables. What is wrong is noted in `findings`; it raises only where it cannot read on."""
    try:
        dataset = _read(meta, options, findings)
    except KeyError as error:
        raise RobolitError(f"The metadata of {meta.root} lacks {error}, which a LeRobot dataset has.") from None
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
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
