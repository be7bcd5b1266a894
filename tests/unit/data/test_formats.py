"""Datasets as recorders, converters and people leave them."""

import hashlib
import json
import re
import shlex
import shutil

import numpy as np
import pandas as pd
import pytest

import robolit
from robolit.cli import main
from robolit.data.config import DataOptions
from robolit.data.lerobot.dataset import open_dataset
from robolit.data.lerobot.frames import read_frames
from robolit.storage import read_lines, write_lines
from tests.toy_data import JOINTS, TASK, TOP, edit_json, edit_listing, edit_table, number_of, write_by_hand

POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"
FIRST = "data/chunk-000/file-000.parquet"


@pytest.fixture(autouse=True)
def without_the_hub(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_LEROBOT_HOME", str(tmp_path / "home"))


def check(root, **options):
    return robolit.check(root, goal="joints", **options)


def info(change):
    return lambda root: edit_json(root / "meta/info.json", change)


def feature(key, **fields):
    return info(lambda stored: stored["features"].setdefault(key, {}).update(fields))


def without(*columns):
    return lambda root: edit_table(root, lambda table: table.drop(columns=list(columns)))


def stray(make):
    return lambda root: make(min(root.glob("data/*/*")), root / "data/chunk-000/a.parquet")


def other_placeholders(stored):
    stored |= {key: stored[key].replace("episode_chunk", "chunk_index") for key in ("data_path", "video_path")}


def spill_over(root):
    table = pd.read_parquet(root / FIRST)
    table[:30].to_parquet(root / FIRST)
    table[30:].to_parquet(root / FIRST.replace("file-000", "file-001"))


HARMLESS = {
    "no task_index or index": without("task_index", "index"),
    "no frame_index": without("frame_index"),
    "no bookkeeping": without("task_index", "index", "frame_index", "episode_index", "timestamp"),
    "no tasks file": lambda root: next(root.glob("meta/tasks.*")).unlink(),
    "no statistics": lambda root: (root / "meta/stats.json").unlink(),
    "half-written table": stray(lambda table, path: path.write_bytes(table.read_bytes()[:999])),
    "foreign table": stray(lambda _, path: pd.DataFrame({"step": [0]}).to_parquet(path)),
    "stale copy": stray(shutil.copy),
    "doubles": lambda root: edit_table(root, lambda x: x.assign(action=[row.astype(float) for row in x["action"]])),
    "nested names": feature("observation.state", names=[JOINTS]),
    "grouped names": feature("observation.state", names={"arm": [JOINTS[:2]], "hand": JOINTS[2:]}),
    "object dtype": feature("observation.state", dtype="object"),
    "no shape": feature("next.reward", dtype="float32"),
    "swapped size": feature(TOP, shape=[48, 32, 3]),
    "depth": feature(f"{TOP}_d", dtype="video", shape=[32, 48, 3], info={"is_depth_map": True}),
    "older depth": feature(f"{TOP}_d", dtype="video", shape=[32, 48, 3], video_info={"video.is_depth_map": True}),
}
CASES = [(version, name, change) for name, change in HARMLESS.items() for version in ("v2.0", "v2.1", "v3.0")]
CASES += [
    ("v2.1", "placeholders", info(other_placeholders)),
    ("v2.1", "renumbered", lambda root: edit_table(root, lambda x: x.assign(episode_index=x["episode_index"] + 1))),
    ("v3.0", "wrong table listed", lambda root: edit_listing(root, lambda x: x.assign(**{"data/file_index": 4}))),
    ("v3.0", "episode in two tables", spill_over),
]


@pytest.mark.parametrize(("version", "change"), [pytest.param(v, c, id=f"{v} {name}") for v, name, c in CASES])
def test_it_reads_as_a_clean_one_does(tmp_path, version, change):
    clean = open_dataset(root := write_by_hand(tmp_path / "data", version))
    change(root)
    dataset = open_dataset(root)
    assert check(root)["errors"] == [] and dataset.fingerprint == clean.fingerprint
    assert (dataset.state_names, dataset.cameras, dataset.instructions[0]) == (JOINTS, {"top": (32, 48)}, TASK)
    assert [number_of(x) for x in read_frames(dataset, dataset.episodes[1], "top", [0, 19])] == [(1, 0), (1, 19)]


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_deleted_episodes_leave_the_others_their_numbers(tmp_path, version):
    root = write_by_hand(tmp_path, version, episodes=(0, 2, 5))
    edit_listing(root, lambda listing: listing[1:])
    write_lines(root / "meta/episodes.jsonl", read_lines(root / "meta/episodes.jsonl")[1:])
    dataset = open_dataset(root)
    found = [(x.index, number_of(*read_frames(dataset, x, "top", [3]))) for x in dataset.episodes]
    assert found == [(2, (2, 3)), (5, (5, 3))] and check(root)["trainable"]


def test_groots_modality_file_names_the_channels_and_the_instruction(tmp_path):
    root, column = write_by_hand(tmp_path, "v2.0"), "human.action.task_description"
    edit_table(root, lambda table: table.drop(columns="frame_index").assign(**{f"annotation.{column}": 1}))
    write_lines(root / "meta/tasks.jsonl", [{"task_index": n, "task": x} for n, x in enumerate(["valid", "wave"])])
    feature("observation.state", names=None)(root)
    state = {"gripper": {"start": 2, "end": 3}, "arm": {"start": 0, "end": 2}}
    (root / "meta/modality.json").write_text(json.dumps({"state": state, "annotation": {column: {}}}))
    found = check(root)
    assert (found["state"], found["instructions"], found["errors"]) == (["arm[0]", "arm[1]", "gripper"], ["wave"], [])


def test_an_instruction_that_nothing_settles_is_asked_for(tmp_path):
    without("task_index")(root := write_by_hand(tmp_path))
    edit_listing(root, lambda listing: listing.assign(tasks=[["push", "pull"]] * 3))
    assert "no task_index column" in check(root)["errors"][0]
    assert set(open_dataset(root, DataOptions(instruction="push")).instructions) == {"push"}


def pointers(pattern):
    return lambda root: [path.write_text(POINTER) for path in root.rglob(pattern)]


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (pointers("*.parquet"), "Git LFS pointer.*git lfs pull"),
        (pointers("*.mp4"), "Git LFS pointer.*git lfs pull"),
        (pointers("*.json*"), "Git LFS pointer.*git lfs pull"),
        (info(lambda stored: stored.update(storage_format="lance")), "Lance format"),
        (info(lambda stored: stored.update(data_path="data/{shard}.parquet")), "data_path.*shard"),
        (without("action"), "has no column action"),
        (stray(lambda table, _: table.write_bytes(table.read_bytes()[:999])), "no footer"),
        (stray(lambda table, _: table.unlink()), "parquet could not be read: it is missing"),
    ],
)
def test_a_refusal_names_its_cause(tmp_path, version, change, message):
    change(root := write_by_hand(tmp_path / "data", version))
    (error,) = check(root)["errors"]
    assert re.search(message, error) and "download" not in error.lower()


def cached(cache, revision):
    root = write_by_hand((repository := cache / "datasets--someone--pick") / "snapshots" / ("a" * 40), "v2.1")
    (repository / "refs").mkdir()
    (repository / "refs" / revision).write_text(root.name)
    return root


@pytest.mark.parametrize(("cache", "revision"), [("hub", "main"), ("hub", "v2.1"), ("home/hub", "v3.0")])
def test_an_id_is_found_offline_and_a_recording_comes_first(tmp_path, cache, revision):
    root = cached(tmp_path / cache, revision)
    assert open_dataset("someone/pick").root == root
    min(root.rglob("*.mp4")).write_text("")
    assert "Download the dataset again" in check("someone/pick")["errors"][0]
    recorded = write_by_hand(tmp_path / "home/someone/pick")
    assert open_dataset("someone/pick").root == recorded


def test_a_download_that_has_changed_is_an_error_even_if_it_decodes(tmp_path):
    video = min((root := cached(tmp_path / "hub", "main")).rglob("*.mp4"))
    (blobs := root.parents[1] / "blobs").mkdir()
    blob = video.rename(blobs / hashlib.sha256(video.read_bytes()).hexdigest())
    video.symlink_to(blob.relative_to(video.parent, walk_up=True))
    assert check("someone/pick")["errors"] == []
    shutil.copy(max(root.rglob("*.mp4")), blob)
    assert "not what the Hub sent" in check("someone/pick")["errors"][0]


def test_what_the_default_host_would_refuse_fails_the_check(tmp_path):
    root = write_by_hand(tmp_path, "v2.1")
    for words, trainable in ((126, True), (127, False)):
        write_lines(root / "meta/tasks.jsonl", [{"task_index": 0, "task": "lift " * words}])
        assert check(root)["trainable"] == trainable
    with pytest.raises(robolit.RobolitError, match="at most 1000"):
        check(root, horizon=1001)


def test_the_printed_command_trains_on_one_bare_episode_beside_an_earlier_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs/lit/other").mkdir(parents=True)
    without("task_index", "index", "frame_index")(write_by_hand(tmp_path / "home/me/one", "v2.0", episodes=[4]))
    words = shlex.split(check("me/one")["command"])[1:]
    assert main([*words, "--size", "tiny", "--steps", "4", "--batch-size", "4"]) == 0
    assert robolit.load("runs/lit-2").predict({"top": None}, np.zeros(3), TASK).shape == (10, 3)
