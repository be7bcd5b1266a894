import numpy as np
import pytest
import torch

from robolit.data.augmentation import MILD, Jitter
from robolit.data.lerobot.dataset import open_dataset
from robolit.data.normalization import QuantileNormalizer
from robolit.data.samples import Samples
from robolit.data.transforms import Draw
from tests.toy_data import INSTRUCTIONS


def test_percentiles_are_those_of_the_whole_dataset():
    heights = np.concatenate([np.full(100, episode) for episode in range(10)])[:, None]  # Each episode's are equal.
    assert QuantileNormalizer.of(heights) == QuantileNormalizer([0], [9])
    assert QuantileNormalizer.of(np.arange(1001)[:, None]) == QuantileNormalizer([10], [990])
    assert QuantileNormalizer.of(np.append(np.arange(1000), 1e9)[:, None]) == QuantileNormalizer(
        [10], [990]
    )  # A glitch squashes nothing.


def test_constant_and_rarely_moving_channels_stay_tame():
    values = np.column_stack([np.full(1000, 7.0), np.arange(1000) == 3, np.linspace(-1, 1, 1000)])
    limits = QuantileNormalizer.of(values)
    normalized = limits.normalize(values)
    assert not normalized[:, 0].any() and set(normalized[:, 1]) == {-1, 1}
    assert 1 < normalized[:, 2].max() < 1.05
    np.testing.assert_allclose(limits.restore(normalized), values, atol=1e-6)


def test_chunks_and_goals_stay_inside_their_episode(toy):
    dataset = open_dataset(toy)
    samples = Samples(dataset, horizon=4, held_out=0)
    batch = samples.batch(np.array([7, 8, 10, 12]), torch.device("cpu"))  # The first episode is rows 0 to 11.
    restore = samples.state_range.restore
    np.testing.assert_allclose(restore(batch.observation.state.numpy()), dataset.states[[7, 8, 10, 12]], atol=1e-4)
    np.testing.assert_allclose(restore(batch.goal.numpy()), dataset.states[[11, 11, 11, 16]], atol=1e-4)
    assert batch.goal_valid.tolist() == [True, False, False, True]
    assert batch.action_mask.sum(dim=1).tolist() == [4, 4, 2, 4]
    actions = samples.action_range.restore(batch.actions[2].numpy())
    np.testing.assert_allclose(actions, dataset.actions[[10, 11, 11, 11]], atol=1e-4)


@pytest.mark.parametrize(("fraction", "count"), [(0, 0), (0.01, 1), (0.34, 2), (0.99, 5)])
def test_whole_episodes_are_held_out(toy, fraction, count):
    dataset = open_dataset(toy)
    samples = Samples(dataset, 4, fraction)
    held = [episode for episode in dataset.episodes if samples.is_held_out[episode.rows].all()]
    assert len(held) == count and sum(len(episode.rows) for episode in held) == samples.is_held_out.sum()
    if count == 2:
        assert {dataset.instructions[episode.rows[0]] for episode in held} == set(INSTRUCTIONS)


def test_each_frame_gets_its_own_seeded_jitter():
    frames = torch.randint(256, (1, 3, 16, 24), dtype=torch.uint8).expand(4, -1, -1, -1)
    first, again = (
        MILD(frames, "front", Draw(torch.Generator().manual_seed(0), len(frames), slice(None))) for _ in range(2)
    )
    assert torch.equal(first, again) and len(torch.cat([first, frames[:1]]).unique(dim=0)) == 5


def test_jitter_does_what_its_names_say():
    frames = torch.randint(100, (2, 3, 10, 20), dtype=torch.uint8)
    neutral = {name: (round(sum(limits) / 2),) * 2 for name, limits in list(vars(MILD).items())[2:]}

    def only(**settings):
        jitter = Jitter(**neutral | {name: (float(x), x) for name, x in settings.items()})
        return jitter(frames, "front", Draw(torch.Generator(), len(frames), slice(None)))

    assert torch.equal(only(zoom=1), frames)
    assert torch.equal(only(brightness=2), 2 * frames)
    assert torch.equal(only(hue_turns=1 / 3), frames.roll(1, dims=1))
    assert torch.equal(only(shift=0.1)[..., :-1, :-2], frames[..., 1:, 2:])
    assert torch.equal(only(degrees=180), frames.flip(2, 3))
