from dataclasses import replace

import pytest
import torch

from robolit.hosts import HOSTS
from robolit.method import Features, Layer, Tokens, blur_semantics, centre_views
from robolit.testing import fixed_noise, random_batch, tiny_policy

GRIDS = {"front": (2, 2), "wrist": (1, 2)}


def features_of(visual, semantic=None, grids=GRIDS):
    return Features([Layer(semantic or Tokens.of(torch.ones(len(visual.values), 1, 3)), visual)] * 2, grids)


def centred(values, mask=None, grids=GRIDS):
    visual = Tokens.of(values) if mask is None else Tokens(values, torch.tensor(mask))
    return centre_views(features_of(visual, grids=grids)).layers[1].visual.values


def test_each_image_loses_its_own_mean():
    values = torch.tensor([[1.0, 2, 3, 6, 10, 20], [0, 0, 0, 0, 1, 1]])[..., None]
    assert centred(values)[..., 0].tolist() == [[-2, -1, 0, 3, -5, 5], [0] * 6]
    assert centred(values, grids={})[0, :, 0].tolist() == [-6, -5, -4, -1, 3, 13]


def test_masked_tokens_are_no_part_of_the_mean():
    values = torch.tensor([[1.0, 3, 99, 99, 7, 7]])[..., None]
    result = centred(values, [[True, True, False, False, False, False]])
    assert result[0, :2, 0].tolist() == [-1, 1] and result.isfinite().all()


@pytest.mark.parametrize("recipe", ["lit-plus", "lit"])
@pytest.mark.parametrize("name", HOSTS)
def test_only_lit_plus_ignores_what_is_added_to_a_whole_image(name, recipe):
    policy, host = tiny_policy(name, recipe)
    seen, noise, encode = replace(random_batch(host).observation, future_images={}), fixed_noise(host), host.encode

    def tinted(*arguments, **options):
        features = encode(*arguments, **options)
        sizes = torch.tensor([rows * columns for rows, columns in features.grids.values()])
        tint = torch.randn(len(noise), len(sizes), host.visual_width).repeat_interleave(sizes, dim=1)
        layers = [replace(x, visual=replace(x.visual, values=x.visual.values + tint)) for x in features.layers]
        return replace(features, layers=layers)

    plain = policy.condition(seen, None)[2][-1]
    host.encode = tinted
    assert torch.allclose(plain, policy.condition(seen, None)[2][-1], atol=1e-4) == (recipe == "lit-plus")


def test_the_noise_follows_each_tokens_spread_and_spares_the_images():
    torch.manual_seed(0)
    values, visual = torch.randn(50, 2, 200) * torch.tensor([[1.0], [30.0]]), Tokens.of(torch.randn(50, 6, 3))
    first, second = blur_semantics(features_of(visual, Tokens.of(values)), 0.5).layers
    assert (first.semantic.values - values).std(dim=(0, 2)).tolist() == pytest.approx([0.5, 15], rel=0.05)
    assert first.visual is visual and not torch.equal(first.semantic.values, second.semantic.values)


def test_a_tokens_noise_does_not_depend_on_padding():
    def blurred(padding):
        torch.manual_seed(0)
        values = torch.cat([torch.zeros(1, padding, 8), torch.randn(1, 3, 8)], dim=1)
        semantic = Tokens(values, torch.arange(padding + 3)[None] >= padding)
        return blur_semantics(features_of(Tokens.of(values), semantic), 0.5).layers[1].semantic.values[:, padding:]

    assert torch.equal(blurred(0), blurred(4))


def test_the_noise_is_for_training_alone():
    policy, host = tiny_policy("compact", "lit-plus")
    seen = random_batch(host).observation
    for training in (False, True):
        first, second = (policy.train(training).condition(seen, None)[2][-1] for _ in range(2))
        assert torch.equal(first, second) != training
