import sys

import numpy as np
import pytest

from robolit.data.lerobot.writer import DatasetWriter, join_datasets
from robolit.storage import read_json


def test_writing_does_not_warn_of_a_decoder_that_it_never_uses(tmp_path, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "torchcodec._core", None)  # As where FFmpeg is not installed.
    DatasetWriter(tmp_path / "dataset", 10, "toy", ["front"], (32, 32), ["x"], ["dx"]).close()
    assert "torchcodec" not in caplog.text


def test_a_written_dataset_stores_the_percentiles_of_all_its_frames(tmp_path):
    parts = {tmp_path / "low": np.arange(50), tmp_path / "high": np.arange(50, 101)}
    for root, values in parts.items():
        writer = DatasetWriter(root, 10, "toy", [], (32, 32), ["x", "y"], ["dx", "dy"])
        states = np.stack([values, 2 * values], axis=1)
        writer.add_episode("count", [{}] * len(values), states, -states)
        writer.close()
    join_datasets(list(parts), tmp_path / "joined")

    stored = read_json(tmp_path / "joined" / "meta" / "stats.json")
    for percent in (1, 10, 50, 90, 99):
        assert stored["observation.state"][f"q{percent:02}"] == pytest.approx([percent, 2 * percent])
        assert stored["action"][f"q{percent:02}"] == pytest.approx([percent - 100, 2 * percent - 200])
