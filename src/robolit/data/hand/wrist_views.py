"""Uses a wrist camera's geometry to teach more than the demonstrations show."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import torch
from scipy import ndimage
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from robolit.data.hand.finding import frame_pairs
from robolit.data.hand.mount import MIN_DEPTH, Mount, MountFit, View, fit_mount, measure_mount
from robolit.data.hand.track import MOVABLE, Hand
from robolit.data.samples import Samples
from robolit.data.transforms import BatchSource, Transform
from robolit.method import Batch
from robolit.progress import note

MIN_EXPLAINED = 0.25  # of the change between two frames, by the mount
MOVE = np.array([0.7, 0.7, 0.35])  # at most, as shares of the camera's height above the grasp
TURN = np.array([0.3, 0.4, 0.6])  # at most, in radians, from `start_height`


@lru_cache(maxsize=8)
def _masks(rows: tuple[str, ...], size: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """Where an image of this size shows the hand, and for each pixel one that shows the scene, mirrored past it."""
    coarse = torch.tensor([[mark == "#" for mark in row] for row in rows], dtype=torch.float32)[None, None]
    hand, near = (
        functional.interpolate(x, size, mode="bilinear")[0, 0] > 0.25
        for x in (coarse, functional.max_pool2d(coarse, 3, 1, 1))
    )
    nearest = ndimage.distance_transform_edt(near.numpy(), return_distances=False, return_indices=True)
    mirrored = (2 * nearest - np.indices(size)).clip(0, np.subtract(size, 1)[:, None, None])
    row, column = np.where(near.numpy()[*mirrored], nearest, mirrored)
    return hand, torch.from_numpy(row * size[1] + column).flatten().long()


def _chunks(samples: Samples, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The recorded chunks, and for each of their (rows, horizon) steps its share of the way back before the grasp."""
    assert samples.hand
    steps = np.arange(samples.horizon)
    over = (samples.hand.next_grasps[rows] - rows).clip(-(-samples.horizon // 2), samples.horizon)[:, None]
    chunks = samples.dataset.actions[samples.chunk_rows(rows)]
    return chunks, (steps < over) / over


def _by_moves(samples: Samples, rows: np.ndarray, offset: np.ndarray) -> tuple[np.ndarray, ...]:
    """The states, positions and rotations of hands that are (n, 6) offsets away, and the chunks that lead back."""
    hand, (chunks, shares) = samples.hand, _chunks(samples, rows)
    assert hand and hand.moves and hand.channels
    offset = offset * [channel is not None for channel in hand.moves.channels]
    position = hand.position[rows] + offset[:, :3]
    rotation = Rotation.from_rotvec(offset[:, 3:]).as_matrix() @ hand.rotation[rows]
    for axis, (channel, gain) in enumerate(zip(hand.moves.channels, hand.moves.gains, strict=True)):
        if channel is not None:
            chunks[..., channel] -= shares * offset[:, axis, None] / gain
    states = hand.channels.write(samples.dataset.states[rows], position, rotation)
    return states, position, rotation, chunks.clip(*samples.action_bounds)


def _by_joints(samples: Samples, rows: np.ndarray, offset: np.ndarray) -> tuple[np.ndarray, ...]:
    """The same for an arm that takes its joints' targets. They set out from the displaced joints."""
    joints = samples.hand and samples.hand.joints
    assert joints
    recorded, (chunks, shares) = samples.dataset.states[rows], _chunks(samples, rows)
    states = joints.moved(recorded, offset)
    left = 1 - shares.cumsum(axis=1)
    chunks[..., joints.commands] += left[..., None] * (states - recorded)[:, None, joints.chain.columns]
    return states, *joints.read(states), chunks


@dataclass(frozen=True, kw_only=True)
class WristViews(Transform):
    """Displaced views, and the places in the wrist image where the gripper will next close and open.

    A displaced sample pretends that the hand was elsewhere on its way to a grasp. The wrist image is warped as a level
    plane at the grasp's height, the pixels that show the hand stay, the state moves to match, and the actions gain the
    way back. Demonstrations never show how to recover; this does.

    Attributes:
        share: Of the samples before a grasp, those that are displaced. `fit` sets it to 0 where they cannot be.
        camera: The wrist camera. `fit` sets this and the fields below.
        mount: Where it sits on the hand.
        explained: The share of the change between frames that the mount predicts.
        hand: Rows of its image, with # where they show the hand.
        start_height: Of the camera above the grasp, as it sets out for one.
    """

    share: float = 0.7
    camera: str = ""
    mount: Mount | None = None
    explained: float = 0.0
    hand: tuple[str, ...] = ()
    start_height: float = 0.0

    @property
    def imitates(self) -> tuple[str, ...]:
        return ("robot", "layout") if self.share else ()

    def fit(self, samples: Samples) -> "WristViews | None":
        hand, left_out = samples.hand, "Left out: displaced views and pointing"
        if not (hand and hand.reaching.any() and samples.wrist_cameras):
            note(f"{left_out}, which need a wrist camera, the pose of one arm, and a gripper that closes.")
            return None
        if not (fits := self._fits(samples, hand)):
            note(f"{left_out}, since too few frames come before a grasp.")
            return None
        camera, fit = max(fits.items(), key=lambda item: item[1].explained)
        measured = f"mount of {camera} explains {fit.explained:.0%} of the change between its frames"
        if not fit.explained >= MIN_EXPLAINED and not samples.wrist_mount:
            note(
                f"{left_out}. The best {measured}, and {MIN_EXPLAINED:.0%} is needed. "
                "If you know it, pass --wrist-mount."
            )
            return None
        doubt = " That is little: check --wrist-mount." * (fit.explained < MIN_EXPLAINED)
        note(f"The {'given' if samples.wrist_mount else 'fitted'} {measured}.{doubt}")
        if not hand.movable:
            note(f"Left out: displaced views, which need {MOVABLE}.")
        rows = np.flatnonzero(hand.reaching)[:: int(hand.reaching.sum()) // 5000 + 1]
        heights = (
            fit.mount.view(hand.position[rows], hand.rotation[rows]).eye[:, 2].numpy()
            - hand.position[hand.next_grasps[rows], 2]
        )
        return replace(
            self,
            share=self.share * hand.movable,
            camera=camera,
            mount=fit.mount,
            explained=round(fit.explained, 3),
            hand=tuple("".join(".#"[int(shown)] for shown in row) for row in fit.hand),
            start_height=round(max(float(np.quantile(heights, 0.9)), MIN_DEPTH), 3),
        )

    @staticmethod
    def _fits(samples: Samples, hand: Hand) -> dict[str, MountFit]:
        given, fits = samples.wrist_mount, {}
        for camera in samples.wrist_cameras:
            if pairs := frame_pairs(samples.dataset, hand, camera):
                fits[camera] = measure_mount(Mount.of(given, pairs.aspect), pairs) if given else fit_mount(pairs)
        return fits

    def __call__(self, batch: Batch, source: BatchSource) -> Batch:
        hand, rows = source.samples.hand, source.rows
        if self.camera not in batch.observation.images:
            return batch
        assert hand and self.mount
        position, rotation = hand.position[rows], hand.rotation[rows]
        if source.draw and self.share:
            draws = source.draw(8).numpy()
            chosen = np.flatnonzero(hand.reaching[rows] & (draws[:, 0] < self.share))
            if len(chosen):
                batch, position[chosen], rotation[chosen] = self._displace(batch, source, chosen, draws[chosen, 1:])
        view, grasp, release = self.mount.view(position, rotation), hand.next_grasps[rows], hand.next_releases[rows]
        points = torch.stack(
            [view.project(torch.from_numpy(hand.position[x]).float()) for x in (grasp, release)], dim=1
        )
        happens = np.stack([hand.reaching[rows], hand.closed[np.maximum(release - 1, rows)]], axis=1)
        points[~torch.from_numpy(happens)] = 2  # outside the image
        return replace(batch, image_points={self.camera: points.to(batch.actions.device)})

    def _displace(
        self, batch: Batch, source: BatchSource, chosen: np.ndarray, draws: np.ndarray
    ) -> tuple[Batch, np.ndarray, np.ndarray]:
        """The batch with its `chosen` samples displaced, and their new positions and rotations."""
        samples, hand, rows = source.samples, source.samples.hand, source.rows[chosen]
        assert hand and self.mount
        recorded = self.mount.view(hand.position[rows], hand.rotation[rows])
        plane = torch.from_numpy(hand.position[hand.next_grasps[rows], 2]).float()
        height = (recorded.eye[:, 2] - plane).clamp(min=0).numpy()[:, None]
        limits = np.hstack([MOVE * height, TURN * (height / self.start_height).clip(max=1)])
        offset = draws[:, :1] * (2 * draws[:, 1:] - 1) * limits
        moved, position, rotation, mended = (_by_joints if hand.joints else _by_moves)(samples, rows, offset)

        seen, device = batch.observation, batch.actions.device
        frames, state, actions = seen.images[self.camera], seen.state.clone(), batch.actions.clone()
        index = torch.from_numpy(chosen).to(frames.device)
        warped = self._warped(frames.index_select(0, index), recorded, self.mount.view(position, rotation), plane)
        frames = frames.index_copy(0, index, warped)
        state[chosen] = torch.from_numpy(samples.state_range.normalize(moved)).to(device)
        actions[chosen] = torch.from_numpy(samples.action_range.normalize(mended)).to(device)
        seen = replace(seen, state=state, images=seen.images | {self.camera: frames})
        return replace(batch, observation=seen, actions=actions), position, rotation

    def _warped(self, frames: Tensor, recorded: View, displaced: View, plane: Tensor) -> Tensor:
        size = (frames.shape[2], frames.shape[3])
        hand, nearest = (mask.to(frames.device) for mask in _masks(self.hand, size))
        pixels = frames.float()
        scene = pixels.flatten(0, 1).flatten(1).index_select(1, nearest).view_as(frames)
        grid = displaced.grid_from(recorded, plane, size).to(frames.device)
        warped = functional.grid_sample(scene, grid, padding_mode="reflection", align_corners=False)
        return warped.lerp_(pixels, hand.float()).round_().byte()
