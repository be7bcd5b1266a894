"""Demonstrations are replayed, trained on and scored, in the real simulator."""

import json
import shutil

import h5py
import numpy as np
import pandas as pd
import pytest
from lerobot.datasets.lerobot_dataset import LeRobotDataset

import robolit
from robolit import RobolitError
from robolit.benchmarks.libero.demonstrations import read_demonstrations
from robolit.cli import main
from robolit.data.lerobot.dataset import open_dataset
from robolit.storage import read_json, read_lines
from scripts.tables_to_hdf5 import convert
from tests.toy_data import edit_json


def test_a_replay_stores_the_state_before_each_action_and_failures_are_dropped(libero_dataset, libero_files):
    report, dataset = read_json(libero_dataset / "meta" / "robolit.json"), open_dataset(libero_dataset)
    assert (report["kept"], report["dropped"], len(dataset.episodes)) == (3, 1, 3)
    assert dataset.origin == {"simulator": "libero", "render": "draft"} and dataset.fps == 20
    with h5py.File(libero_files[0]) as file:
        demo, rows = file["data/demo_1"], dataset.episodes[1].rows
        np.testing.assert_allclose(dataset.actions[rows], demo["actions"], atol=1e-6)
        np.testing.assert_allclose(dataset.states[rows], demo["states_before"], atol=1e-5)
    assert LeRobotDataset("local/x", root=libero_dataset)[-1]["observation.images.image2"].shape == (3, 64, 64)


def test_a_replay_of_a_real_demonstration_follows_the_human(test_data, libero_assets, tmp_path):
    robolit.replay(
        convert(test_data / "libero_spatial", tmp_path)[:1], tmp_path / "out", size=32, render="draft", episodes=1
    )
    dataset = open_dataset(tmp_path / "out")
    table = pd.read_parquet(min((test_data / "libero_spatial" / "demos").iterdir()))
    demo, rows = table[table["episode_id"].str.endswith("/0")], dataset.episodes[0].rows
    assert np.array_equal(dataset.actions[rows], np.stack(demo["action"]))
    # The tables hold the state after each action; a dataset holds the state before it.
    recorded, replayed = np.stack(demo["state"])[:, :3], dataset.states[rows][:, :3]
    assert np.abs(replayed[1:] - recorded[:-1]).mean() < min(0.002, np.abs(replayed - recorded).mean())


def test_replay_leaves_a_finished_or_foreign_folder_alone(libero_dataset, libero_files):
    assert robolit.replay(libero_files[::-1], libero_dataset, size=64, render="draft", episodes=2)["kept"] == 3
    with pytest.raises(RobolitError, match="holds something else"):
        robolit.replay(libero_files, libero_dataset, size=128, render="draft", episodes=2)
    with pytest.raises(RobolitError, match="second file"):
        robolit.replay(libero_files * 2, libero_dataset)


def test_demonstration_files_are_checked(libero_files, tmp_path):
    renamed = shutil.copy(libero_files[0], tmp_path / "download (1).hdf5")
    with h5py.File(renamed, "a") as file:
        for number in range(2, 11):
            file.copy("data/demo_0", f"data/demo_{number}")
    task, demonstrations = read_demonstrations(renamed)
    assert "between" in task.name and [demo.name for demo in demonstrations[9:11]] == ["demo_9", "demo_10"]
    with h5py.File(renamed, "a") as file:
        file["data/demo_3/actions"][0, 0] = np.nan
    with pytest.raises(RobolitError, match=r"demo_3 .* NaN"):
        read_demonstrations(renamed)
    renamed.write_bytes(renamed.read_bytes()[:5000])
    with pytest.raises(RobolitError, match="not a whole LIBERO demonstration file"):
        read_demonstrations(renamed)


def test_a_run_is_scored_as_it_was_trained_in_shards_that_merge(libero_run, tmp_path, capfd):
    command = ["eval", str(libero_run), "--benchmark", "libero", "--task-ids", "0", "--episodes", "2", "--json"]
    command += ["--max-steps", "25"]
    for shard in ("0/2", "1/2", "1/2"):  # The last only resumes.
        assert main([*command, "--videos", "1", "--shard", shard, "--out", str(tmp_path / shard[0])]) == 0
        assert json.loads(capfd.readouterr().out)["episodes"] == 1
    stored = read_json(tmp_path / "0" / "protocol.json")
    assert {"render": "draft", "image_size": 64, "fps": 20, "execute_steps": 10}.items() <= stored["protocol"].items()
    assert stored["selection"]["suites"] == ["libero_spatial"] and stored["command"].startswith("robolit eval ")
    assert stored["policy"]["name"] == "lit+augment" and "light" in stored["policy"]["seen_axes"]

    assert robolit.compare(tmp_path / "0").document["partial"]
    merged = robolit.compare(tmp_path / "0", tmp_path / "1", out=tmp_path / "report.html").document
    assert (len(merged["policies"]), merged["episodes"], merged["partial"]) == (1, 2, False)
    assert read_lines(tmp_path / "0" / "episodes.jsonl")[0]["steps"] == 25 and "cut at 25 steps" in merged["notes"][-1]
    assert (tmp_path / "report.html").read_text().count("data:video/mp4") == 2

    assert main([*command, "--render", "stock", "--shard", "0/2", "--out", str(tmp_path / "0")]) == 2
    assert "render is 'draft' there and 'stock' here" in capfd.readouterr().err


def test_a_function_that_follows_a_demonstration_succeeds(libero_dataset, tmp_path):
    dataset, steps = open_dataset(libero_dataset), []
    rows = dataset.episodes[0].rows

    def follow(images, state, instruction):
        row = rows[min(len(steps), len(rows) - 1)]
        steps.append(row)
        action = dataset.actions[row].copy()
        action[:3] += 10 * (dataset.states[row, :3] - state[:3])
        return action

    options = {"suites": ["libero_spatial"], "task_ids": [0], "episodes": 1, "render": "draft", "size": 32, "videos": 0}
    assert robolit.evaluate(follow, tmp_path / "out", **options).success_rate == 1
    (record,) = read_lines(tmp_path / "out" / "episodes.jsonl")
    assert record["steps"] == len(steps) < len(rows) and record["success"] is True
    with pytest.raises(RobolitError, match=r"policy\.id"):  # Nothing shows that it is still the same function.
        robolit.evaluate(follow, tmp_path / "out", **options)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"episodes": 51}, "50 start states"),
        ({"execute_steps": 21}, "a chunk has 20"),
        ({"suites": ["spatial"]}, "Choose from: libero_spatial"),
        ({"task_ids": [10]}, "0 to 9"),
        ({"axes": ["camera"]}, "Choose from: clean"),
        ({"shard": "2/2"}, "--shard is i/n"),
        ({"checkpoint": 3}, "no checkpoint at step 3"),
        ({"cameras": {"image": "top"}}, "Which of LIBERO's cameras"),
        ({"prompts": "official"}, "libero takes no --prompts"),
    ],
)
def test_bad_options_are_refused_before_a_folder_is_made(libero_run, tmp_path, option, message):
    with pytest.raises(RobolitError, match=message):
        robolit.evaluate(libero_run, tmp_path / "out", **option)
    assert not (tmp_path / "out").exists()


def test_a_policy_for_another_robot_or_rate_is_refused(toy_run, libero_dataset, tmp_path):
    with pytest.raises(RobolitError, match="state of 4 numbers"):
        robolit.evaluate(toy_run, tmp_path / "out")
    slow = shutil.copytree(libero_dataset, tmp_path / "slow")
    edit_json(slow / "meta" / "info.json", lambda info: info.update(fps=10))
    run = robolit.train(slow, tmp_path / "run", recipe="blind", size="tiny", steps=1).run
    with pytest.raises(RobolitError, match="trained at 10 Hz"):
        robolit.evaluate(run, tmp_path / "out")
