"""What would go wrong in training on a dataset that can be read. Only one frame of each video is decoded."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import av
import numpy as np

from robolit.data.findings import Findings, some
from robolit.data.lerobot.dataset import Dataset, Episode, is_blank
from robolit.data.lerobot.metadata import Metadata
from robolit.errors import RobolitError
from robolit.storage import read_json, read_lines

STATISTICS_TOLERANCE = 0.05  # of a channel's range


def _last_time(episode: Episode, camera: str) -> float:
    """The earliest time at which its last frame may be found."""
    footage = episode.footage[camera]
    return (footage.start or 0) + (len(episode.rows) - 1.5) / footage.fps


def _probe(path: Path, time: float) -> tuple[float, tuple[int, int]]:
    """How far the video goes, looking no further than `time`, and its height and width."""
    with av.open(str(path)) as container:
        stream, reached = container.streams.video[0], -1.0
        container.seek(int(max(0, time) / stream.time_base), stream=stream)
        for frame in container.decode(stream):
            if (reached := frame.time) > time:
                break
        return reached, (stream.height, stream.width)


def _check_camera(dataset: Dataset, meta: Metadata, camera: str, key: str, findings: Findings) -> None:
    by_file, short, missing = defaultdict(list), [], []
    for episode in dataset.episodes:
        if (footage := episode.footage.get(camera)) and footage.start is not None:
            by_file[footage.path].append(episode)
    if any(camera not in episode.footage for episode in dataset.episodes):
        findings.errors.append(
            f"The episode table of {meta.root} has no video columns for {key} (videos/{key}/chunk_index, "
            "file_index, from_timestamp), so nothing says where an episode's frames are."
        )
        missing = [] if any((meta.root / "videos" / key).rglob("*.mp4")) else [meta.root / "videos" / key]
    for path, episodes in by_file.items():
        if not path.is_file():
            missing.append(path)
            continue
        try:
            reached, size = _probe(path, max(_last_time(episode, camera) for episode in episodes))
        except (av.FFmpegError, OSError, IndexError) as error:
            findings.errors.append(f"{path} could not be decoded: {error}. Copy or download it again.")
            continue
        if size != dataset.cameras[camera]:
            findings.errors.append(
                f"{path} is {size[0]} by {size[1]}, but meta/info.json says {dataset.cameras[camera]}."
            )
        for episode in episodes:
            footage = episode.footage[camera]
            # In a video of several episodes, one that is short would be given the next one's frames.
            if min(reached, (footage.end or np.inf) - 1 / footage.fps) <= _last_time(episode, camera):
                short.append((episode.index, path))
    if missing:
        others = f", as are {len(missing) - 1:,} more" * (len(missing) > 1)
        findings.errors.append(
            f"The video of {camera} is absent: {missing[0]} is missing{others}. "
            "Copy or download the dataset again, or leave that camera out with --cameras."
        )
    if short:
        findings.errors.append(
            f"The video of {camera} is shorter than its episodes {some(index for index, _ in short)}: {short[0][1]}."
        )


def check_footage(dataset: Dataset, meta: Metadata, findings: Findings) -> None:
    if not dataset.cameras:
        findings.errors.append(f"{dataset.root} has no colour camera. Only --recipe blind can train on it.")
    keys = meta.camera_keys(())
    for camera in dataset.cameras:
        _check_camera(dataset, meta, camera, keys[camera], findings)


def _stored_statistics(dataset: Dataset, meta: Metadata) -> list[tuple[Any, slice]]:
    if not meta.is_old:
        return [(read_json(meta.root / "meta" / "stats.json"), slice(None))]
    rows = {episode.index: slice(episode.rows.start, episode.rows.stop) for episode in dataset.episodes}
    lines = read_lines(meta.root / "meta" / "episodes_stats.jsonl", drop_torn_end=False)
    return [(line["stats"], rows[line["episode_index"]]) for line in lines if line["episode_index"] in rows]


def check_statistics(dataset: Dataset, meta: Metadata, findings: Findings) -> None:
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
    for keys, usual in ((dataset.state_keys, "observation.state"), (dataset.action_keys, "action")):
        if keys[0].startswith(f"{usual}.") and usual not in meta.features:
            findings.warnings.append(f"There is no {usual} column, so it is made of {', '.join(keys)}.")
        for key in keys:
            if "joint" in key and "grip" not in key and dataset.features[key].values.shape[1] == 1:
                findings.warnings.append(f"{key} holds one number a frame, which is too few for an arm's joints.")
    counts = {"total_episodes": len(dataset.episodes), "total_frames": len(dataset.states)}
    for name, count in counts.items():
        if meta.info.get(name, count) != count:
            findings.warnings.append(f"meta/info.json gives {name} as {meta.info[name]}, and there are {count}.")
    if max(map(int, re.findall(r":(\d+)", str(meta.info.get("splits")))), default=0) > len(dataset.episodes):
        findings.warnings.append(f"The splits in meta/info.json, {meta.info['splits']}, go past its episodes.")


def check_timestamps(dataset: Dataset, meta: Metadata, findings: Findings) -> None:
    if (times := dataset.timestamps) is None:
        return
    drifts = {
        episode.index: np.abs(times[episode.rows] - np.arange(len(episode.rows)) / meta.fps).max()
        for episode in dataset.episodes
    }
    # LeRobot's tolerance, and float32's rounding.
    if drifting := {index: drift for index, drift in drifts.items() if not drift < 1e-4 + 2e-7 * times.max()}:
        findings.warnings.append(
            f"The timestamps drift from {meta.fps:g} Hz by up to {max(drifting.values()):.3g} s, in episodes "
            f"{some(drifting)}. Frames are taken as evenly spaced, so there the policy learns another speed."
        )


def check_contents(dataset: Dataset, horizon: int, findings: Findings) -> None:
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
