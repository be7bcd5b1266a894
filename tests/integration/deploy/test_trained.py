import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import robolit
from robolit import RobolitError
from tests.conftest import QUICK
from tests.toy_data import edit_json

RANDOM = np.random.default_rng(0)
IMAGES = {"front": RANDOM.integers(256, size=(32, 48, 3), dtype="uint8"), "wrist": np.zeros((32, 32, 3), "uint8")}
LOOK = {"images": IMAGES, "state": [1, 2, 3, 0.5], "instruction": "lift the cube"}


@pytest.fixture(scope="module")
def policy(toy_run):
    return robolit.load(toy_run)


def test_a_seed_fixes_the_chunk_wherever_the_checkpoint_is(policy, toy_run, tmp_path):
    moved = robolit.load(shutil.copytree(toy_run / "checkpoints" / "000008", tmp_path / "moved"))
    as_pictures = LOOK | {"images": {name: Image.fromarray(image) for name, image in IMAGES.items()}}
    assert np.array_equal(policy.predict(**LOOK, seed=3), moved.predict(**as_pictures, seed=3))
    assert not np.array_equal(policy.predict(**LOOK, seed=3), policy.predict(**LOOK, seed=4))


def test_it_loads_inside_inference_mode(policy, toy_run):
    with torch.inference_mode():
        assert np.array_equal(robolit.load(toy_run).predict(**LOOK, seed=0), policy.predict(**LOOK, seed=0))


def test_an_absent_camera_is_not_a_black_one(policy):
    absent = LOOK | {"images": IMAGES | {"wrist": None}}
    assert not np.array_equal(policy.predict(**LOOK, seed=0), policy.predict(**absent, seed=0))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"images": {"front": IMAGES["front"]}}, "No image from the camera wrist"),
        ({"images": IMAGES | {"top": IMAGES["front"]}}, "Unknown camera 'top'. Choose from: front, wrist"),
        ({"images": IMAGES | {"front": IMAGES["front"] / 255}}, "must be RGB uint8"),
        ({"images": IMAGES | {"front": IMAGES["front"].transpose(2, 0, 1)}}, r"shape \(3, 32, 48\)"),
        ({"images": IMAGES | {"front": IMAGES["wrist"]}}, "trained on 32 by 48"),
        ({"state": np.zeros((2, 4))}, r"must be 4 numbers \(x, y, z, yaw\)"),
        ({"state": [0, 0, np.nan, 0]}, "not finite"),
        ({"instruction": None}, "must be text"),
    ],
)
def test_a_wrong_observation_is_named(policy, change, message):
    with pytest.raises(RobolitError, match=message):
        policy.predict(**LOOK | change)


def truncate(path):
    path.write_bytes(path.read_bytes()[:-100])


def edit_description(change):
    return lambda folder: edit_json(folder / "config.json", lambda config: change(config["robolit"]))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "model.safetensors").unlink(), "model.safetensors is missing"),
        (lambda folder: truncate(folder / "model.safetensors"), "cut short"),
        (lambda folder: truncate(folder / "config.json"), "not valid JSON"),
        (lambda folder: shutil.copy(folder.parent / "000002" / "model.safetensors", folder), "does not belong"),
        (lambda folder: shutil.rmtree(folder / "host"), "host/language/config.json is missing or changed"),
        (lambda folder: (folder / "host/language/tokenizer.json").unlink(), "tokenizer.json is missing or changed"),
        (lambda folder: truncate(next(folder.glob("policy_pre*.safetensors"))), "normalizer.* missing or changed"),
        (lambda folder: shutil.rmtree(folder.parent), "has no checkpoint"),
        (edit_description(lambda stored: stored["policy"]["recipe"].update(name="baseline")), "does not belong"),
        (edit_description(lambda stored: stored.update(format_version=3)), "format 3.*Upgrade"),
    ],
)
def test_a_damaged_checkpoint_is_an_error_never_random_weights(toy_run, tmp_path, damage, message):
    run = shutil.copytree(toy_run, tmp_path / "run")
    damage(run / "checkpoints" / "000008")
    with pytest.raises(RobolitError, match=message):
        robolit.load(run)


def test_weights_with_a_flipped_byte_are_refused(toy_run, tmp_path):
    folder = shutil.copytree(toy_run / "checkpoints" / "000008", tmp_path / "copy")
    content = bytearray((folder / "model.safetensors").read_bytes())
    content[-5] ^= 1
    (folder / "model.safetensors").write_bytes(content)
    with pytest.raises(RobolitError, match="damaged"):
        robolit.load(folder)


def test_a_checkpoint_is_chosen_by_its_step(toy, tmp_path):
    run = robolit.train(toy, tmp_path / "run", save_every=1, keep=3, **QUICK).run
    assert robolit.load(run, checkpoint=6).checkpoint.training["step"] == 6
    with pytest.raises(RobolitError, match=r"no checkpoint at step 5\. It has: 2, 6, 7, 8"):
        robolit.load(run, checkpoint=5)
