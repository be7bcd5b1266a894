"""What would go wrong in training on a dataset that can be read. Each check adds to the `findings` it is given."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from typing import Any

import numpy as np

from robolit.data.findings import Findings, some
from robolit.data.lerobot.dataset import Dataset, Episode, is_blank
from robolit.data.lerobot.files import reading, refuse_pointer, remedy
from robolit.data.lerobot.footage import MediaFile, VideoSource, tolerance
from robolit.data.lerobot.metadata import Metadata
from robolit.errors import RobolitError
from robolit.progress import progress
from robolit.storage import cache_root, read_json

STATISTICS_TOLERANCE = 0.05  # of a channel's range
QUIET_UP_TO_FRAMES = 5000  # Decoding so few needs no progress bar.


def _faults(
    file: MediaFile, episodes: list[Episode], camera: str, size: tuple[int, int], advance: Callable[[], None]
) -> Iterator[tuple[int, str]]:
    """Decodes every frame that these episodes take from one file. Yields an episode's number and what is wrong."""
    is_video, sound = isinstance(episodes[0].footage[camera], VideoSource), set()
    try:
        with reading(file.path), file.open_video() if is_video else nullcontext() as container:
            for episode in episodes:
                source, steps = episode.footage[camera], range(len(episode.rows))
                try:
                    if source.identity in sound:  # Episodes may share their footage.
                        sizes = {size}
                    elif isinstance(source, VideoSource) and container:
                        sizes = {(frame.height, frame.width) for frame in source.decode(container, steps)}
                    else:
                        sizes = {frame.shape[:2] for frame in source.read(steps)}
                    if sizes != {size}:
                        yield episode.index, f"{file.path} has frames of {max(sizes - {size})}, and others of {size}."
                    else:
                        sound.add(source.identity)
                except RobolitError as error:
                    yield episode.index, str(error)
                advance()
    except RobolitError as error:
        yield from ((episode.index, str(error)) for episode in episodes)


def _files(dataset: Dataset, meta: Metadata, camera: str, findings: Findings) -> dict[MediaFile, list[Episode]]:
    """Those of a camera's files that exist, with the episodes in each."""
    by_file, key = defaultdict(list), meta.camera_keys((camera,))[camera]
    for episode in dataset.episodes:
        if source := episode.footage.get(camera):
            by_file[source.file].append(episode)
    missing = [file.path for file in by_file if not file.path.is_file()]
    if any(camera not in episode.footage for episode in dataset.episodes):
        findings.errors.append(
            f"The episode table of {meta.root} has no video columns for {key} (videos/{key}/chunk_index, "
            "file_index, from_timestamp), so nothing says where an episode's frames are."
        )
        missing += [] if any((meta.root / "videos" / key).rglob("*.mp4")) else [meta.root / "videos" / key]
    if missing:
        others = f", as are {len(missing) - 1:,} more" * (len(missing) > 1)
        findings.errors.append(
            f"The video of {camera} is absent: {missing[0]} is missing{others}. "
            f"{remedy(missing[0])}, or leave that camera out with --cameras."
        )
    return {file: episodes for file, episodes in by_file.items() if file.path.is_file()}


def check_footage(dataset: Dataset, meta: Metadata, findings: Findings) -> None:
    """Every row must have a frame that decodes. Footage that passed is remembered, and not decoded again."""
    if not dataset.cameras:
        findings.errors.append(f"{dataset.root} has no colour camera. Only --recipe blind can train on it.")
        return
    known = len(findings.errors)
    files = {camera: _files(dataset, meta, camera, findings) for camera in dataset.cameras}
    passed = None
    with findings.noting():
        passed = cache_root() / "checked" / dataset.frames_digest if len(findings.errors) == known else None
    if passed and os.access(passed, os.F_OK):
        return
    for camera, by_file in files.items():
        quiet = len(dataset.states) <= QUIET_UP_TO_FRAMES or not by_file
        bar = nullcontext(lambda: None) if quiet else progress(f"Checking {camera}", len(dataset.episodes))
        with bar as advance:
            pool = ThreadPoolExecutor(min(8, os.cpu_count() or 1))
            try:
                work = (_faults(file, own, camera, dataset.cameras[camera], advance) for file, own in by_file.items())
                faults = [fault for found in pool.map(list[tuple[int, str]], work) for fault in found]
            finally:
                pool.shutdown(wait=False, cancel_futures=True)
        if faults:
            (_, first), *others = sorted(faults)
            also = f" Episodes {some(index for index, _ in others)} of {camera} fail too." * bool(others)
            findings.errors.append(first + also)
    if passed and len(findings.errors) == known:
        with suppress(OSError):  # Checking needs no cache.
            passed.parent.mkdir(parents=True, exist_ok=True)
            passed.touch()


def _stored_statistics(dataset: Dataset, meta: Metadata) -> list[tuple[Any, slice]]:
    if meta.chosen:  # Stored statistics describe the whole.
        return []
    if not meta.is_old or not (lines := meta.lines("episodes_stats.jsonl")):
        refuse_pointer(path := meta.root / "meta" / "stats.json")
        return [(read_json(path), slice(None))] if path.exists() or not meta.is_old else []
    rows = {episode.index: slice(episode.rows.start, episode.rows.stop) for episode in dataset.episodes}
    return [(line["stats"], rows[line["episode_index"]]) for line in lines if line["episode_index"] in rows]


def check_statistics(dataset: Dataset, meta: Metadata, findings: Findings) -> None:
    """Warns of stored statistics that disagree with the rows."""
    measures: dict[str, Any] = {"min": np.min, "max": np.max, "mean": np.mean, "std": np.std}
    measures |= {name: lambda x, axis, q=q: np.quantile(x, q, axis) for name, q in (("q01", 0.01), ("q99", 0.99))}
    ignored = "robolit computes its own, but other tools would use them."
    wrong: dict[str, dict[str, bool]] = defaultdict(dict)
    try:
        statistics = _stored_statistics(dataset, meta)
        for key in dataset.state_keys + dataset.action_keys:
            values = dataset.features[key].values.astype(float)
            allowed = STATISTICS_TOLERANCE * np.ptp(values, axis=0) + 1e-4 * (1 + np.abs(values).max(axis=0))
            for stored, rows in statistics:
                for name in (name for name in measures if name in stored.get(key, {})):
                    if (np.abs(np.ravel(stored[key][name]) - measures[name](values[rows], axis=0)) > allowed).any():
                        wrong[key][name] = True
    except (RobolitError, KeyError, TypeError, ValueError, AttributeError) as error:
        findings.warnings.append(f"The stored statistics cannot be used: {str(error).rstrip('.')}. {ignored}")
    for key, names in wrong.items():
        findings.warnings.append(
            f"The stored statistics of {key} ({', '.join(names)}) disagree with the data. {ignored}"
        )


def check_layout(dataset: Dataset, meta: Metadata, findings: Findings) -> None:
    """Warns of a state or an action that is pieced together, and of totals in meta/info.json that are wrong."""
    for keys, usual in ((dataset.state_keys, "observation.state"), (dataset.action_keys, "action")):
        if keys[0].startswith(f"{usual}.") and usual not in meta.features:
            findings.warnings.append(f"There is no {usual} column, so it is made of {', '.join(keys)}.")
        for key in keys:
            if "joint" in key and "grip" not in key and dataset.features[key].values.shape[1] == 1:
                findings.warnings.append(f"{key} holds one number a frame, which is too few for an arm's joints.")
    if meta.chosen:
        return
    counts = {"total_episodes": len(dataset.episodes), "total_frames": len(dataset.states)}
    for name, count in counts.items():
        if meta.info.get(name, count) != count:
            findings.warnings.append(f"meta/info.json gives {name} as {meta.info[name]}, and there are {count}.")
    if max(map(int, re.findall(r":(\d+)", str(meta.info.get("splits")))), default=0) > len(dataset.episodes):
        findings.warnings.append(f"The splits in meta/info.json, {meta.info['splits']}, go past its episodes.")


def check_timestamps(dataset: Dataset, meta: Metadata, findings: Findings) -> None:
    """Warns of rows that are not evenly spaced at the dataset's rate. They may start at any time."""
    if dataset.timestamps is None:
        return
    drifting = {}
    for episode in dataset.episodes:
        times = dataset.timestamps[episode.rows.start : episode.rows.stop]
        drift = np.abs(times - times[0] - np.arange(len(times)) / meta.fps)
        if not (drift < tolerance(times)).all():
            drifting[episode.index] = drift.max()
    if drifting:
        findings.warnings.append(
            f"The timestamps drift from {meta.fps:g} Hz by up to {max(drifting.values()):.3g} s, in episodes "
            f"{some(drifting)}. Rows are taken as evenly spaced, so there the policy learns another speed."
        )


def check_contents(dataset: Dataset, horizon: int, findings: Findings) -> None:
    """Some episode must be longer than `horizon` steps. Warns of those that are not, or have no instruction."""
    if short := [episode.index for episode in dataset.episodes if len(episode.rows) <= horizon]:
        if len(short) == len(dataset.episodes):
            findings.errors.append(
                f"No episode is longer than the horizon of {horizon} steps, so none has a goal. "
                f"Pass a --horizon below {max(len(episode.rows) for episode in dataset.episodes)}."
            )
        else:
            findings.warnings.append(
                f"Episodes {some(short)} are shorter than the horizon of {horizon}, and have no goal."
            )
    if blank := [episode.index for episode in dataset.episodes if is_blank(dataset.instructions[episode.rows.start])]:
        findings.warnings.append(
            f"There is no instruction, or an empty one, in episodes {some(blank)}. Pass --instruction."
        )
