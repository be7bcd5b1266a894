"""Each row gets the frame at its own time, or there is an error; and the cache follows the footage."""

import shutil
from types import SimpleNamespace

import av
import numpy as np
import pytest
import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset

import robolit
from robolit import RobolitError
from robolit.data.frame_cache import FrameCache, check_space
from robolit.data.lerobot.dataset import open_dataset
from robolit.data.lerobot.frames import read_frames
from tests.conftest import QUICK
from tests.toy_data import TOP, edit_listing, edit_table, number_of, numbered_frame, write_by_hand, write_video

FROM, TO = (f"videos/{TOP}/{edge}_timestamp" for edge in ("from", "to"))
STEPS = np.arange(20)


def shown(root):
    dataset = open_dataset(root)
    return [number_of(x) for e in dataset.episodes for x in read_frames(dataset, e, "top", range(len(e.rows)))]


def errors(root):
    return " ".join(robolit.check(root, goal="joints", horizon=4)["errors"])


def video_of(root):
    return min(root.rglob("*.mp4"))


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
@pytest.mark.parametrize(
    "recording",
    [
        {"steps": range(7, 20)},
        {"steps": [0, 1, 2, 9, 10, 11, 15]},
        {"fps": 30000 / 1001},
        {"fps": 7.5, "steps": range(3, 18)},
        {"fps": 10, "video_fps": 12.5},
        {"fps": 5, "video_fps": 10, "steps": range(0, 20, 2), "times": STEPS[::2] / 10},
        {"times": STEPS / 10 + 1.4 * STEPS / 19},
        {"times": STEPS / 10 - 1.4 * STEPS / 19},
        {"times": STEPS / 10 + 5000},
        {"times": STEPS * 0},
        {"steps": range(5, 15), "times": STEPS[5:15] / 10 + 0.03 * (-1) ** STEPS[5:15]},
    ],
    ids=str,
)
def test_a_row_gets_the_frame_that_was_recorded_with_it(tmp_path, version, recording):
    root = write_by_hand(tmp_path, version, **recording)
    assert errors(root) == ""
    assert shown(root) == [(episode, step) for episode in range(3) for step in recording.get("steps", range(20))]


@pytest.mark.parametrize("inclusive", [False, True])
def test_trimmed_rows_get_the_frames_that_lerobot_gives(tmp_path, inclusive):
    root = write_by_hand(tmp_path, steps=[4, 5, 6, 6, 12, 11, 19])
    edit_listing(root, lambda listing: listing.assign(**{TO: listing[TO] - 0.1 * inclusive}))
    theirs = LeRobotDataset("local/toy", root=root, video_backend="pyav")
    assert shown(root) == [number_of(255 * theirs[row][TOP]) for row in range(21)] and errors(root) == ""


def test_an_inclusive_end_and_drift_together(tmp_path):
    root = write_by_hand(tmp_path, times=STEPS * 0.17)
    edit_listing(root, lambda listing: listing.assign(**{TO: listing[TO] - 0.1}))
    assert shown(root) == [(episode, step) for episode in range(3) for step in range(20)]


def test_any_frame_is_found_among_reordered_ones(tmp_path):
    root = write_by_hand(tmp_path)
    images = [numbered_frame(episode, step) for episode in range(3) for step in range(20)]
    write_video(video_of(root), images, **{"x264-params": "open-gop=1:bframes=3:b-adapt=0:scenecut=0", "g": "7"})
    dataset = open_dataset(root)
    found = [number_of(x) for x in read_frames(dataset, dataset.episodes[1], "top", range(19, -1, -1))]
    assert found == [(1, step) for step in range(19, -1, -1)]


@pytest.mark.parametrize(
    ("ticks", "message"),
    [
        ([*range(40), *range(240, 360, 6)], "no frame at 4.00 s for row 0 of episode 2.*time bases"),
        ([*range(25), *range(26, 60)], "no frame at 2.50 s for row 5 of episode 1"),
        (range(59), "row 19 of episode 2.*shorter than its episodes"),
    ],
)
def test_a_row_without_a_frame_is_an_error(tmp_path, ticks, message):
    root = write_by_hand(tmp_path / "data")
    write_video(video_of(root), [numbered_frame(0, 0)] * len(ticks), ticks=ticks)
    with pytest.raises(RobolitError, match=message):
        robolit.train(root, tmp_path / "run", goal="joints", **QUICK)
    assert "no frame at" in errors(root) and not (tmp_path / "run").exists()


def test_a_row_never_gets_the_next_episodes_frame(tmp_path):
    assert "row 9 of episode 0" in errors(write_by_hand(tmp_path, steps=range(10), times=STEPS[:10] / 10 + 1.1))


def test_trimmed_rows_whose_listed_span_was_trimmed_at_the_other_end_are_refused(tmp_path):
    edit_listing(write_by_hand(tmp_path, steps=range(7, 20)), lambda listing: listing.assign(**{TO: listing[TO] - 0.7}))
    assert "unclear which frames are theirs" in errors(tmp_path)


def cache_of(root):
    return FrameCache(open_dataset(root), 1, 1, torch.zeros(1000, dtype=torch.uint8), "key")


def zeros(episode, camera, steps):
    return torch.zeros(len(steps), 1, 1000)


def test_the_cache_follows_the_timing_but_not_the_place(tmp_path):
    caches = [cache_of(root := write_by_hand(tmp_path / "data", steps=range(10)))]
    assert cache_of(shutil.copytree(root, tmp_path / "moved")).folder == caches[0].folder
    edit_listing(root, lambda listing: listing.assign(**{FROM: listing[FROM] + 0.5}))
    caches.append(cache_of(root))
    edit_table(root, lambda table: table.assign(timestamp=table["timestamp"] + 0.2))
    caches.append(cache_of(root))
    assert shown(root)[0] == (0, 7)
    assert len({x.folder for x in caches}) == 3 and len({x.dataset.fingerprint for x in caches}) == 1


@pytest.mark.parametrize("codec", ["libx264", "libsvtav1"])
def test_damage_in_the_middle_is_an_error_and_leaves_no_cache_behind(tmp_path, codec):
    video = video_of(root := write_by_hand(tmp_path / "data", frames=24))
    write_video(video, np.random.default_rng(0).integers(0, 256, (72, 96, 96, 3), "uint8"), codec=codec)
    whole, before = video.read_bytes(), cache_of(root)
    assert errors(root) == ""
    with av.open(video) as container:
        packet = max(list(container.demux())[32:38], key=lambda packet: packet.size)
    middle = packet.pos + packet.size // 2
    video.write_bytes(whole[:middle] + bytes(200) + whole[middle + 200 :])
    damaged = cache_of(root)
    assert damaged.dataset.fingerprint == before.dataset.fingerprint and damaged.folder != before.folder
    assert "is damaged" in errors(root) and "in episode 1" in errors(root)
    with pytest.raises(RobolitError, match="is damaged"):
        shown(root)
    video.write_bytes(whole)
    assert errors(root) == "" and cache_of(root).folder == before.folder


def test_a_cache_that_cannot_be_written_is_refused_unless_it_is_full(tmp_path, monkeypatch):
    monkeypatch.setenv("ROBOLIT_CACHE", str(tmp_path / "cache"))
    one, other = (cache_of(write_by_hand(tmp_path / name, name)) for name in ("v2.1", "v3.0"))
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=100_000))
    with pytest.raises(RobolitError, match=r"needs 0\.00012 GB"):
        check_space([one, other])
    one.fill(zeros)
    check_space([one, other])
    other.folder.touch()  # Permissions would not stop root.
    with pytest.raises(RobolitError, match=r"cannot be written to.*ROBOLIT_CACHE"):
        other.check_space()
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=0))
    one.check_space()
