"""Writes episodes as an ordinary LeRobot v3.0 dataset, with LeRobot's own writer."""

import io
from collections.abc import Sequence
from contextlib import redirect_stderr
from pathlib import Path

import av
import datasets
import numpy as np
import pandas as pd
from lerobot.configs.video import RGBEncoderConfig
from lerobot.datasets.aggregate import aggregate_datasets
from lerobot.datasets.io_utils import load_stats, write_stats
from lerobot.datasets.lerobot_dataset import LeRobotDataset

LOCAL_ID = "local/dataset"  # LeRobot wants a Hub id even for a folder.


def _quiet() -> None:
    datasets.disable_progress_bars()
    av.logging.set_libav_level(av.logging.ERROR)


class DatasetWriter:
    """Records episodes into a new dataset, with H.264 videos.

    Args:
        root: A folder that does not exist yet.
        fps: The control rate, in Hz.
        robot: The robot's type.
        cameras: Their names.
        size: The height and width of their frames, in pixels.
        state_names: The name of each channel of the state.
        action_names: The same for the action.
    """

    def __init__(
        self,
        root: Path,
        fps: int,
        robot: str,
        cameras: Sequence[str],
        size: tuple[int, int],
        state_names: Sequence[str],
        action_names: Sequence[str],
    ) -> None:
        _quiet()
        features = {
            f"observation.images.{camera}": {
                "dtype": "video",
                "shape": (*size, 3),
                "names": ["height", "width", "channels"],
            }
            for camera in cameras
        } | {
            key: {"dtype": "float32", "shape": (len(names),), "names": list(names)}
            for key, names in (("observation.state", state_names), ("action", action_names))
        }
        self._dataset = LeRobotDataset.create(
            LOCAL_ID,
            fps,
            features,
            root=root,
            robot_type=robot,
            video_backend="pyav",  # Nothing is decoded, but the search for a decoder warns where FFmpeg is absent.
            # Small frames cannot spare detail, and the policy will see them uncompressed.
            rgb_encoder=RGBEncoderConfig(vcodec="h264", crf=14, g=10, preset="veryfast"),
            streaming_encoding=True,
            encoder_drop_on_full=False,
            encoder_threads=1,
        )

    def add_episode(
        self, instruction: str, images: list[dict[str, np.ndarray]], states: np.ndarray, actions: np.ndarray
    ) -> None:
        """Appends an episode.

        Args:
            instruction: Its task, in words.
            images: For each step, each camera's (height, width, 3) RGB bytes.
            states: (steps, state size), each before its action.
            actions: (steps, action size).
        """
        for cameras, state, action in zip(images, states, actions, strict=True):
            frame = {f"observation.images.{name}": image for name, image in cameras.items()}
            self._dataset.add_frame(
                frame
                | {"observation.state": state.astype(np.float32), "action": action.astype(np.float32)}
                | {"task": instruction}
            )
        self._dataset.save_episode()

    def close(self) -> None:
        """Finishes the files. Until then the dataset cannot be read."""
        self._dataset.finalize()


def _store_exact_percentiles(root: Path) -> None:
    """LeRobot stores the most extreme of the episodes' own percentiles, and its policies normalise by them."""
    statistics = load_stats(root)
    for key, column in pd.read_parquet(root / "data", columns=["observation.state", "action"]).items():
        values = np.stack(column)
        for name in filter(lambda name: name.startswith("q"), statistics[key]):
            statistics[key][name] = np.percentile(values, int(name[1:]), axis=0)
    write_stats(statistics, root)


def join_datasets(parts: list[Path], root: Path) -> None:
    """Writes the datasets in the folders `parts` as one new dataset in `root`, with exact percentiles."""
    _quiet()
    with redirect_stderr(io.StringIO()):  # Its progress bars.
        aggregate_datasets([LOCAL_ID] * len(parts), LOCAL_ID, roots=parts, aggr_root=root)
    _store_exact_percentiles(root)
