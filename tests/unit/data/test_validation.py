"""`robolit data check`, and training on datasets as people really have them."""

import json
import shlex
import shutil

import av
import numpy as np
import pandas as pd
import pytest

import robolit
from robolit import RobolitError
from robolit.cli import main
from robolit.data.config import DataOptions
from robolit.data.lerobot.frames import read_frames
from robolit.data.validation import validate_dataset
from robolit.policy.run import Run
from robolit.storage import read_lines, write_lines
from tests.conftest import QUICK
from tests.toy_data import brightness, edit_json, edit_table, write_toy_dataset

DROID_CAMERA = "observation.image.exterior_image_2_left"


@pytest.fixture(autouse=True)
def without_the_hub(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


def writable_copy(source, target):
    shutil.copytree(source, target, copy_function=shutil.copyfile)
    for folder in (target, *target.glob("**/")):
        folder.chmod(0o700)
    return target


def contents(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def trains_both_stages(data, out, **options):
    run = robolit.train(data, out, **QUICK | options).run
    first, *_, last = read_lines(Run(run).metrics)
    assert (first["stage"], last["stage"]) == (1, 2) and np.isfinite(last["train"]["pose_loss"])
    return robolit.load(run)


def test_every_defect_of_the_real_datasets_is_named(test_data, capsys):
    assert main(["data", "check", str(test_data / "droid_episode")]) == 2
    report = capsys.readouterr().out
    defects = ["the shape []", "no video columns", "holds one number a frame", "no instruction", "--rotation"]
    defects += ["no observation.state column", "no action column", "wrist_image_left is absent", "1_left is absent"]
    assert [defect for defect in defects if defect not in report] == [] and "2_left is absent" not in report
    assert main(["data", "check", str(test_data / "koch_v21"), "--goal", "joints", "--json"]) == 2
    found = json.loads(capsys.readouterr().out)
    assert (found["episodes"], found["fps"]) == (5, 30) and ["is absent" in x for x in found["errors"]] == [True] * 3


def test_a_repaired_droid_episode_trains_on_its_euler_pose(test_data, tmp_path):
    root = writable_copy(test_data / "droid_episode", tmp_path / "droid")
    (listing,) = root.glob("meta/episodes/*/*")
    place = {"chunk_index": 0, "file_index": 0, "from_timestamp": 0.0, "to_timestamp": 722 / 15}
    pd.read_parquet(listing).assign(**{f"videos/{DROID_CAMERA}/{k}": v for k, v in place.items()}).to_parquet(listing)
    options = {"cameras": ["exterior_image_2_left"], "rotation": "euler-xyz", "instruction": "tidy up"}
    policy = trains_both_stages(root, tmp_path / "run", frame_stride=40, **options)
    assert policy.config.goal_names[:6] == ("x", "y", "z", "turn_x", "turn_y", "turn_z")
    # Its stored roll wraps around, and so spans a whole turn.
    assert np.ptp(np.stack(pd.read_parquet(root / "data")["observation.state.cartesian_position"])[:, 3]) > 6
    assert (np.subtract(policy.config.goal_range.high, policy.config.goal_range.low)[3:6] < 2.5).all()


def test_a_v21_dataset_trains_in_place_and_is_not_changed(test_data, tmp_path):
    root = writable_copy(test_data / "koch_v21", tmp_path / "koch")
    edit_json(
        root / "meta/info.json", lambda info: info["features"]["observation.images.top"].update(shape=[24, 32, 3])
    )
    (folder := root / "videos/chunk-000/observation.images.top").mkdir(parents=True)
    for episode in read_lines(root / "meta/episodes.jsonl"):
        with av.open(folder / f"episode_{episode['episode_index']:06d}.mp4", "w") as video:
            stream = video.add_stream("libx264", rate=30, width=32, height=24, options={"crf": "8"})
            for step in range(episode["length"]):
                image = np.full((24, 32, 3), brightness(episode["episode_index"], step % 10), "uint8")
                video.mux(stream.encode(av.VideoFrame.from_ndarray(image)))
            video.mux(stream.encode())
    # The tiny host spends a token on each letter, and the real instruction has too many.
    write_lines(root / "meta/tasks.jsonl", [{"task_index": 0, "task": "Turn the screw."}])
    before, options = contents(root), {"cameras": ("top",), "goal": "joints"}
    assert trains_both_stages(root, tmp_path / "run", frame_stride=10, **options).cameras == ("top",)
    assert contents(root) == before
    dataset = validate_dataset(root, DataOptions(**options), lambda _: 4, with_images=True).dataset
    for episode in dataset.episodes:
        steps = [0, 7, len(episode.rows) - 1]
        found = [int(frame[0, 0, 0]) for frame in read_frames(dataset, episode, "top", steps)]
        np.testing.assert_allclose(found, [brightness(episode.index, step % 10) for step in steps], atol=3)


def test_the_printed_command_trains(toy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = robolit.check([shutil.copytree(toy, tmp_path / "it's $mine")], cameras=["wrist"], horizon=4)
    assert found["warnings"] == []
    assert main([*shlex.split(found["command"])[1:], "--size", "tiny", "--steps", "4"]) == 0
    assert robolit.load("runs/lit").cameras == ("wrist",)


def constant_yaw(table):
    return table.assign(**{"observation.state": [x * np.float32([1, 1, 1, 0]) for x in table["observation.state"]]})


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        (constant_yaw, "state are constant: yaw"),
        (lambda table: table.assign(action=table["action"] * 2), "statistics of action"),
        (lambda table: table.assign(timestamp=table["timestamp"] * 1.1), "drift from 10 Hz by up to 0.13 s"),
        (lambda table: table, "Episodes 1, 3 are shorter than the horizon of 10"),
    ],
)
def test_what_does_not_stop_training_is_a_warning(toy, tmp_path, change, warning):
    edit_table(copy := shutil.copytree(toy, tmp_path / "data"), change)
    found = robolit.check(copy)
    assert found["trainable"] and warning in " ".join(found["warnings"])


def test_datasets_of_one_robot_train_together(toy, tmp_path):
    larger = write_toy_dataset(tmp_path / "larger", cameras={"wrist": (48, 48), "front": (64, 96)})
    assert robolit.check([toy, larger])["episodes"] == 12
    assert trains_both_stages([toy, larger], tmp_path / "run").cameras == ("front", "wrist")
    edit_json(larger / "meta/info.json", lambda info: info.update(fps=20))
    for other, message in ((larger, "differ in their frame rate"), (toy, "named twice")):
        with pytest.raises(RobolitError, match=message):
            robolit.train([toy, other], tmp_path / "other", **QUICK)
