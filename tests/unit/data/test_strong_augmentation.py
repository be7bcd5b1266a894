from dataclasses import replace

import pytest
import torch

from robolit.data.strong_augmentation import Strong
from robolit.data.transforms import Draw

STRONG = Strong(wrist_cameras=("wrist",))
GEOMETRY = replace(
    STRONG, **dict.fromkeys(("repaint", "blobs", "overlay", "light", "shade", "haze", "blur", "noise"), 0)
)
FRAMES = torch.randint(256, (64, 3, 24, 40), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def draw(part=slice(None), size=64, **options):
    return Draw(torch.Generator().manual_seed(1), size, part, **options)


@pytest.mark.parametrize("camera", ["front", "wrist"])
def test_a_sample_is_changed_alike_in_any_part_of_its_batch_and_in_all_of_its_frames(camera):
    kept, whole = FRAMES.clone(), STRONG(FRAMES, camera, draw()).int()
    assert torch.equal(FRAMES, kept) and (whole != FRAMES).flatten(1).any(dim=1).float().mean() > 0.9
    assert (STRONG(FRAMES[5:8], camera, draw(slice(5, 8))) - whole[5:8]).abs().max() <= 1
    clips = STRONG(FRAMES.repeat_interleave(2, 0), camera, draw(repeats=2)).int()
    assert (clips[::2] - clips[1::2]).abs().max() <= 1


def test_the_augmented_share_rises_from_none():
    shares = [
        (STRONG(FRAMES, "front", draw(progress=x)) != FRAMES).flatten(1).any(1).float().mean() for x in (0, 0.15, 0.3)
    ]
    assert shares[0] == 0 and 0.15 < shares[1] < 0.6 and shares[2] == 1


def test_only_a_fixed_camera_beside_a_wrist_camera_moves_far_or_goes_blank():
    spot = torch.zeros(64, 3, 64, 64, dtype=torch.uint8)
    spot[..., 15:18, 15:18] = 255

    def moved_and_blank(augmentation, camera):
        frames = augmentation(spot, camera, draw())[:, 0].flatten(1).float()
        blank, brightest = frames.mean(dim=1) > 5, frames.argmax(dim=1)
        return int(torch.stack([brightest // 64 - 16, brightest % 64 - 16])[:, ~blank].abs().max()), int(blank.sum())

    pixels, blank = moved_and_blank(GEOMETRY, "front")
    assert pixels > 8 and 10 < blank < 30
    for augmentation, camera in ((GEOMETRY, "wrist"), (replace(GEOMETRY, wrist_cameras=()), "front")):
        pixels, blank = moved_and_blank(augmentation, camera)
        assert 0 < pixels <= 4 and not blank
