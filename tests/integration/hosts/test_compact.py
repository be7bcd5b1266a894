from dataclasses import replace

import pytest
import torch
from transformers import AutoModel

from robolit import RobolitError
from robolit.hosts import host_class
from robolit.testing import fixed_noise, random_batch, tiny_config, tiny_policy


def test_the_full_host_reads_the_real_pretrained_layers_and_restores_offline(tmp_path):
    size = host_class("compact").sizes["full"]
    config = replace(tiny_config("compact", "lit"), host_options=vars(size.options), interface=size.interface)
    policy, host = config.build()
    batch = random_batch(host)
    frames = batch.observation.images["front"]
    mean, deviation = (torch.tensor(x)[:, None, None] for x in ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
    whole = AutoModel.from_pretrained("facebook/dinov2-small")
    hidden = whole((frames / 255 - mean) / deviation, output_hidden_states=True).hidden_states
    expected = torch.stack([torch.layer_norm(hidden[tap][:, 1:], [384]) for tap in size.options.vision_taps], dim=1)
    torch.testing.assert_close(host.vision(frames), expected[..., : size.interface.width], atol=1e-4, rtol=1e-4)

    host.save_assets(tmp_path)
    restored, _ = replace(config, host_options=vars(size.options) | {"vision_model": "x", "language_model": "x"}).build(
        tmp_path
    )
    restored.load_state_dict(policy.state_dict())
    assert torch.equal(*(p.eval().sample(batch.observation, fixed_noise(host)) for p in (policy, restored)))


def test_cached_features_give_what_pixels_give():
    policy, host = tiny_policy("compact", "lit")
    seen, noise = random_batch(host).observation, fixed_noise(host)
    encoded = {name: host.vision(frames).half().float() for name, frames in seen.images.items()}
    cached = replace(seen, images={}, encoded_images=encoded)
    torch.testing.assert_close(policy.sample(cached, noise), policy.sample(seen, noise), atol=2e-3, rtol=0)


def test_calibration_centres_decorrelates_and_scales_the_features():
    _, host = tiny_policy("compact", "lit")
    frames = torch.randint(256, (64, 3, 28, 28), dtype=torch.uint8)
    host.vision.calibrate(frames)
    rows = host.vision(frames)[:, 1].flatten(0, 1)
    covariance = rows.T.cov()
    assert rows.mean(dim=0).abs().max() < 1e-3
    assert (covariance - covariance.diag().diag()).abs().max() < 1e-3
    assert covariance.diag().mean().item() == pytest.approx(1, abs=0.01)


def test_remembered_instructions_follow_the_weights():
    _, host = tiny_policy("compact", "lit")
    _, other = tiny_config("compact", "lit").build()
    host.language(["lift it"])
    host.load_state_dict(other.state_dict())
    assert torch.equal(host.language(["lift it"])[0], other.language(["lift it"])[0])


def test_a_long_instruction_is_refused_not_cut():
    with pytest.raises(RobolitError, match="at most 128"):
        tiny_policy("compact", "lit")[1].language(["go " * 200])


@pytest.mark.parametrize(
    ("name", "message"), [("compakt", "Did you mean compact"), ("no.such:Host", "imported"), ("os:getcwd", "subclass")]
)
def test_a_wrong_host_is_named(name, message):
    with pytest.raises(RobolitError, match=message):
        host_class(name)
