import re
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset

import robolit
from robolit import RobolitError
from robolit.data.lerobot.dataset import open_dataset
from robolit.data.lerobot.frames import read_frames
from robolit.data.lerobot.libero_labels import is_libero
from tests.conftest import QUICK
from tests.toy_data import LENGTHS, brightness, edit_json, edit_listing, edit_table, write_dataset, write_toy_dataset

FROM = "videos/observation.images.front/from_timestamp"


@pytest.fixture
def copy(toy, tmp_path):
    return shutil.copytree(toy, tmp_path / "my data [1]")


@pytest.mark.parametrize("kind", ["video", "image"])
def test_it_reads_what_lerobot_reads(kind, toy, tmp_path):
    root = toy if kind == "video" else write_toy_dataset(tmp_path / "images", kind=kind)
    ours, theirs = open_dataset(root), LeRobotDataset("local/toy", root=root, video_backend="pyav")
    assert [len(episode.rows) for episode in ours.episodes] == list(LENGTHS)
    assert ours.cameras == {"front": (32, 48), "wrist": (32, 32)} and ours.fps == 10
    for episode in ours.episodes:
        steps = [0, 5, len(episode.rows) - 1]
        for step, frame in zip(steps, read_frames(ours, episode, "front", steps), strict=True):
            row = episode.rows[step]
            item = theirs[row]
            assert np.array_equal(ours.states[row], item["observation.state"])
            assert np.array_equal(ours.actions[row], item["action"])
            assert ours.instructions[row] == item["task"]
            assert torch.equal(frame, (255 * item["observation.images.front"]).round().byte())
            assert abs(int(frame[0, -1, -1]) - brightness(episode.index, step)) <= 3


def test_a_hub_id_is_fetched_at_lerobots_tag_or_else_at_main(toy, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(RobolitError, match="someone/toy is not a folder, and the Hub gave no dataset"):
        open_dataset("someone/toy")
    repository, commit = tmp_path / "datasets--someone--toy", "a" * 40
    shutil.copytree(toy, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "v3.0").write_text(commit)
    assert open_dataset("someone/toy").fingerprint == open_dataset(toy).fingerprint


def test_the_fingerprint_follows_the_contents_not_the_place_or_order(toy, copy):
    edit_table(copy, lambda table: table.sample(frac=1, random_state=0))
    info = copy / "meta" / "info.json"
    info.write_text(info.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert open_dataset(copy).fingerprint == open_dataset(toy).fingerprint
    edit_table(copy, lambda table: table.assign(action=table["action"] * 2))
    assert open_dataset(copy).fingerprint != open_dataset(toy).fingerprint


def test_other_pixels_are_another_dataset(toy, copy):
    video = next(copy.rglob("*.mp4"))
    video.write_bytes(video.read_bytes()[:-1] + b"!")
    assert open_dataset(copy).fingerprint != open_dataset(toy).fingerprint


def spoil(table):
    table.at[14, "action"] = np.array([0, np.nan, 0], dtype="float32")
    return table


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda root: (root / "meta/info.json").unlink(), "no meta/info.json"),
        (lambda root: (root / "meta/info.json").write_text("{"), "not valid JSON"),
        (lambda root: (root / "meta/info.json").write_text("[]"), "JSON object"),
        (lambda root: edit_json(root / "meta/info.json", lambda info: info.pop("fps")), "lacks 'fps'"),
        (lambda root: (root / "meta/tasks.parquet").write_text(""), "tasks.parquet could not be read"),
        (lambda root: shutil.rmtree(root / "meta/episodes"), "lists no episodes"),
        (lambda root: next(root.glob("data/*/*")).write_bytes(b"PAR1"), "file-000.parquet could not be read"),
        (lambda root: edit_table(root, lambda table: table[:-2]), "Episode 5 .* has 11 rows"),
        (lambda root: edit_table(root, spoil), "action .* NaN or infinite in episode 1, frame 2"),
        (lambda root: shutil.rmtree(root / "videos/observation.images.wrist"), "wrist.*mp4 is missing"),
        (lambda root: next(root.glob("videos/*wrist/*/*")).write_bytes(b"nothing"), "could not be decoded"),
        (lambda root: edit_listing(root, lambda x: x.assign(**{FROM: x[FROM] + 0.3})), "shorter than its episodes"),
    ],
)
def test_damage_is_named_by_the_check_and_before_training(copy, damage, message, tmp_path):
    damage(copy)
    found = robolit.check(copy)
    assert not found["trainable"] and re.search(message, " ".join(found["errors"]))
    with pytest.raises(RobolitError, match=message):
        robolit.train(copy, tmp_path / "run", **QUICK)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("gripper", ["native", "any4lerobot"])
def test_the_hubs_libero_needs_no_flag(test_data, tmp_path, gripper):
    table = pd.read_parquet(min((test_data / "libero_spatial" / "demos").iterdir()))
    _, demo = next(iter(table.groupby("episode_id")))
    states, actions = np.stack(demo["state"]), np.stack(demo["action"])
    stored = actions if gripper == "native" else np.column_stack([actions[:, :6], 1 - actions[:, 6].clip(0, 1)])
    names = {"motors": ["x", "y", "z", "roll", "pitch", "yaw", "gripper", "gripper"]}
    cameras = {"image": (32, 32), "wrist_image": (32, 32)}
    dataset = open_dataset(
        write_dataset(tmp_path / "d", [(states, stored, "pick")], cameras, fps=10, state_names=names)
    )
    assert robolit.check(dataset.root)["goal"].startswith("the state")
    assert dataset.fps == 20 and dataset.origin == {"simulator": "libero", "render": "stock"}
    assert np.array_equal(dataset.actions, actions)
    assert np.array_equal(dataset.states, states) and np.linalg.norm(states[:, 3:6], axis=1).max() > np.pi
    (frame,) = read_frames(dataset, dataset.episodes[0], "image", [15])
    assert abs(int(frame[0, -1, -1]) - brightness(0, 15)) <= 3


def test_only_liberos_own_numbers_are_taken_for_libero(test_data):
    for path in (test_data / "libero_spatial" / "demos").iterdir():
        table = pd.read_parquet(path)
        states, actions = np.stack(table["state"]), np.stack(table["action"])
        firsts = np.flatnonzero(~table["episode_id"].duplicated())
        assert is_libero(states, actions, 10, firsts)
    assert not is_libero(states, actions, 15, firsts)
    assert not is_libero(states + 0.6 * np.eye(8)[0], actions, 10, firsts)  # in the frame of the arm's base
    assert not is_libero(states, actions * [*[0.012] * 6, 1], 10, firsts)  # commanded in metres
