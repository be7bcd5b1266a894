import numpy as np
import pytest
import torch

from robolit import RobolitError
from robolit.data.augmentation import MILD, NONE
from robolit.data.lerobot.dataset import open_dataset
from robolit.data.lerobot.frames import read_frames
from robolit.data.samples import Samples
from robolit.data.transforms import BatchSource, Draw
from robolit.testing import tiny_policy
from robolit.training.batches import Batches
from robolit.training.images import Images
from tests.toy_data import brightness

CPU = torch.device("cpu")


@pytest.fixture
def inputs(toy, tmp_path, monkeypatch):
    monkeypatch.setenv("ROBOLIT_CACHE", str(tmp_path))

    def make(features, augmented=True, stride=1):
        dataset, (_, host) = open_dataset(toy), tiny_policy("compact", "lit")
        images = Images(dataset, host, MILD if augmented else NONE, features, stride)
        images.fill()
        return Samples(dataset, 4, 0.2), images

    return make


def with_images(samples, images, rows, generator):
    source = BatchSource(samples, rows, generator and Draw(generator, len(rows), slice(None)))
    return images.finish(images.read(samples.batch(rows, CPU), source), source)


def versions_of_one_frame(samples, images, part):
    rows = np.full(40, images.rows[3])
    batch = with_images(samples, images, rows, torch.Generator().manual_seed(0))
    return len(getattr(batch.observation, part)["front"].unique(dim=0))


def test_augmentation_is_two_cached_views_or_fresh(inputs):
    assert versions_of_one_frame(*inputs(features=True), "encoded_images") == 3
    assert versions_of_one_frame(*inputs(features=False), "images") == 40
    assert versions_of_one_frame(*inputs(features=True, augmented=False), "encoded_images") == 1
    assert versions_of_one_frame(*inputs(features=False, augmented=False), "images") == 1


def test_a_cached_feature_belongs_to_its_frame_and_camera(inputs):
    samples, images = inputs(features=True, stride=3)
    episode, host = samples.dataset.episodes[4], images.host
    steps = images.caches[0].steps(episode)
    rows = np.add(steps, episode.rows.start)
    batch = with_images(samples, images, rows, None)
    for camera, cached in batch.observation.encoded_images.items():
        frames = torch.stack(list(read_frames(samples.dataset, episode, camera, steps)))
        torch.testing.assert_close(cached, host.vision(host.resize(frames)), atol=5e-3, rtol=0)


def test_a_cache_that_was_cut_short_is_mended(inputs):
    file = inputs(features=True)[1].caches[0].folder / "items.bin"
    whole = file.read_bytes()
    file.write_bytes(whole[: len(whole) // 2 + 1])
    inputs(features=True)
    assert file.read_bytes() == whole


def test_other_weights_get_another_cache(inputs):
    _, images = inputs(features=True)
    before = images.caches[0].folder
    images.calibrate()
    images.fill()
    assert images.caches[0].folder != before


def test_a_full_disk_is_refused_before_anything_is_encoded(inputs, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: type("Usage", (), {"free": 10}))
    with pytest.raises(RobolitError, match="ROBOLIT_CACHE"):
        inputs(features=True)


def test_a_world_model_gets_the_frames_that_follow_with_the_presents_jitter(toy):
    dataset, (_, host) = open_dataset(toy), tiny_policy("fastwam", "lit")
    images, samples, episode = Images(dataset, host, MILD, False, 1), Samples(dataset, 8, 0), dataset.episodes[0]
    images.fill()
    rows = np.array([episode.rows[7], episode.rows[-1]])
    plain, jittered = (with_images(samples, images, rows, x).observation for x in (None, torch.Generator()))
    assert host.future_steps == (2, 4, 6, 8) and plain.future_mask.tolist() == [[True, True, False, False], [False] * 4]
    found = plain.future_images["wrist"][0, :, 0, -1, -1].tolist()
    assert found == pytest.approx([brightness(0, step) for step in (9, 11, 11, 11)], abs=3)
    assert torch.equal(jittered.future_images["wrist"][1, 0], jittered.images["wrist"][1])
    assert not torch.equal(jittered.images["wrist"], plain.images["wrist"])


def test_an_epoch_shows_every_training_frame_once_and_no_held_out_one(inputs):
    samples, _ = inputs(features=False)
    batches = Batches(samples, None, size=5, seed=0, device=CPU)
    training = np.flatnonzero(~samples.is_held_out)
    rows = np.concatenate([batches.rows(step) for step in range(len(training))]).reshape(5, -1)
    assert (np.sort(rows) == training).all() and not np.array_equal(rows[0], rows[1])
