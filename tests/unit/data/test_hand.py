from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy import ndimage
from scipy.spatial.transform import Rotation

from robolit.data.cameras import MIN_STEADINESS, steadiness
from robolit.data.hand.frame import HandFrame
from robolit.data.hand.mount import SIDE, FramePairs, Mount, fit_mount, measure_mount
from robolit.data.hand.track import Hand, PoseChannels, closed_in, find_moves, holding_in
from robolit.data.hand.wrist_views import MIN_EXPLAINED
from robolit.data.normalization import QuantileNormalizer
from robolit.data.transforms import BatchSource
from robolit.method import Batch, Observation

DOWN = Rotation.from_euler("x", np.pi)
FLOOR = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(3, 200, 200)), (0, 3, 3)) * 2 + 0.5


def photograph(mount, position, rotation):
    """Casts a ray through each pixel onto a painted floor. Fingers hide the lowest rows."""
    y, x = (np.indices((SIDE, SIDE)).reshape(2, -1) + 0.5) / SIDE * 2 - 1
    rays = np.column_stack([np.column_stack([x, y]) * np.tan(np.radians(mount.fov) / 2), np.ones(len(x))])
    rays, eye = (rotation * Rotation.from_rotvec(mount.rotation)).apply(rays), position + rotation.apply(mount.position)
    hits = 100 + 100 * (eye - rays * eye[2] / rays[:, 2:])[:, :2].T
    image = np.stack([ndimage.map_coordinates(layer, hits, order=1, mode="wrap") for layer in FLOOR])
    return np.where(y > 0.7, 0.1, image).reshape(3, SIDE, SIDE)


def pairs_through(mount, count=45):
    random = np.random.default_rng(1)
    position = random.uniform([-0.2, -0.2, 0.1], [0.2, 0.2, 0.3], (count, 3)) + random.normal(0, 0.01, (2, count, 3))
    rotation = Rotation.from_rotvec(random.normal(0, 0.15, (count, 3)) + random.normal(0, 0.03, (2, count, 3))) * DOWN
    frames = [[photograph(mount, position[i, j], rotation[i][j]) for j in range(count)] for i in (0, 1)]
    parts = (np.array(frames), position, rotation.as_matrix(), np.zeros(count))
    return FramePairs(*(torch.tensor(part).float() for part in parts), aspect=1.0)


@pytest.mark.parametrize(("roll", "fov"), [(90, 75), (-160, -55)])
def test_the_mount_is_found_from_frames_and_poses(roll, fov):
    facing = Rotation.from_euler("ZX", [roll, 12], degrees=True)
    true = Mount((0.05, -0.02, -0.09), tuple(facing.as_rotvec()), (fov, abs(fov)))
    fit = fit_mount(pairs_through(true))
    assert np.degrees((Rotation.from_rotvec(fit.mount.rotation) * facing.inv()).magnitude()) < 4
    assert np.abs(np.subtract(fit.mount.position, true.position)).max() < 0.025 and abs(fit.mount.fov[0] - fov) < 6
    assert fit.explained > 0.6 and fit.hand[-4:].all() and not fit.hand[:-6].any()


def test_a_wrong_mount_or_frames_of_another_motion_explain_nothing():
    true = Mount((0, 0, -0.1), (0, 0, 0), (70, 70))
    pairs = pairs_through(true)
    assert measure_mount(true, pairs).explained > 0.6
    assert measure_mount(Mount(true.position, (0, 0, np.pi / 2), true.fov), pairs).explained < 0
    shuffled = FramePairs(pairs.frames.roll(1, 1), pairs.position, pairs.rotation, pairs.height, 1.0)
    assert fit_mount(shuffled).explained < MIN_EXPLAINED


def test_a_view_with_still_fingers_moves_and_one_that_an_arm_crosses_does_not():
    moving = pairs_through(Mount((0, 0, -0.1), (0, 0, 0), (70, 70)), count=4).frames[0]
    crossed = moving[:1].repeat(4, 1, 1, 1)
    for step, frame in enumerate(crossed):
        frame[:, :20, 6 * step : 6 * step + 5] = 1
    assert steadiness(moving) < MIN_STEADINESS < steadiness(crossed)
    assert steadiness(torch.zeros(4, 3, SIDE, SIDE)) == 1


@pytest.mark.parametrize("form", ["axis-angle", "quat-xyzw", "quat-wxyz", "6d", "euler-xyz", "euler-ZYX", "euler-z"])
def test_a_pose_written_into_a_state_reads_back_and_stays_on_its_branch(form):
    near = {"axis-angle": [3.2, 0.1, 0], "6d": [1, 0, 0, 0, -1, 0], "euler-z": [3.1]}.get(form)
    near = near or ([-0.6, 0, 0, -0.8] if form.startswith("quat") else [3.1, 0.2, -3.1])
    channels = PoseChannels((1, 2, 3), tuple(range(4, 4 + len(near))), form)
    state = np.array([[7, 0.1, 0.2, 0.3, *near]])
    position, rotation = channels.read(state)
    rotation = Rotation.from_euler("z", 0.1).as_matrix() @ rotation
    written = channels.write(state, position + 0.05, rotation)
    np.testing.assert_allclose(channels.read(written)[1], rotation, atol=1e-9)
    assert written[0, :4] == pytest.approx([7, 0.15, 0.25, 0.35]) and np.abs(written - state).max() < 0.2


def test_a_fumble_is_no_grasp_and_no_change_crosses_episodes():
    gripper = 50 - 40 * np.array([0, 0, 1, 1, 0, 0, 1, 1, 1, 0, 0, 0, 1, 1, 1])
    position = np.zeros((15, 3))
    position[:, 0] = [0, 0, 0, 0, 0, 0, 0, 1, 2, 2, 0, 0, 0, 1, 2]
    last_rows = np.repeat([9, 14], [10, 5])
    hand = Hand(position, None, None, closed_in(gripper, position, last_rows), last_rows, None, None)
    assert np.flatnonzero(hand.closed).tolist() == [6, 7, 8, 12, 13, 14]
    assert hand.next_changes.tolist() == [6] * 6 + [9] * 4 + [12] * 2 + [14] * 3
    assert np.flatnonzero(hand.reaching).tolist() == [0, 1, 2, 3, 4, 5, 10, 11]


@pytest.mark.parametrize("sign", [1, -1])
def test_a_gripper_that_follows_a_target_holds_something_only_while_it_is_kept_from_it(sign):
    command = np.array([0, 0, 40, 40, 40, 0, 0, 0, 40, 40, 0, 0] * 2)
    opening = np.array([1, 1, 39, 40, 40, 15, 15, 15, 40, 40, 1, 1] * 2)
    held = holding_in(sign * command, sign * opening, np.repeat([11, 23], 12))
    assert np.flatnonzero(held).tolist() == [5, 6, 7, 17, 18, 19]


def wandering(turn=0.0, shift=(0, 0, 0)):
    """One episode whose actions are (gripper, dyaw, dy, dx, dz), turned about the vertical and shifted as a whole."""
    steps = ndimage.gaussian_filter1d(np.random.default_rng(0).normal(size=(200, 4)), 2, axis=0)
    steps[:, :3] = Rotation.from_euler("z", turn).apply(steps[:, :3])
    states = np.cumsum(steps, axis=0) - steps
    states = np.column_stack([0.02 * states[:, :3] + shift, 0.1 * states[:, 3] + turn])
    actions = np.column_stack([np.arange(200) > 120, steps[:, 3], 3 * steps[:, 1], steps[:, 0], steps[:, 2]])
    channels, last_rows = PoseChannels((0, 1, 2), (3,), "euler-z"), np.full(200, 199)
    position, rotation = channels.read(states)
    moves = find_moves(position, rotation, actions, last_rows, 10)
    return SimpleNamespace(
        hand=Hand(position, rotation, states[:, :0], actions[:, 0] > 0, last_rows, channels, moves),
        dataset=SimpleNamespace(states=states, actions=actions),
        horizon=4,
        wrist_cameras=("wrist",),
        state_range=QuantileNormalizer.of(states),
        action_range=QuantileNormalizer.of(actions),
    )


def test_moves_are_found_in_any_order_and_places_are_not_moves():
    samples = wandering()
    hand = samples.hand
    assert hand.moves.channels == (3, 2, 4, None, None, 1)
    assert [hand.moves.gains[axis] for axis in (0, 1, 2, 5)] == pytest.approx([0.02, 0.02 / 3, 0.02, 0.1], rel=1e-3)
    assert find_moves(hand.position, hand.rotation, np.roll(samples.dataset.states, -1, 0), hand.last_rows, 10) is None


def shown(frame, samples):
    rows, tensor = np.arange(0, 190, 7), torch.from_numpy
    seen = Observation(tensor(frame.state_range.normalize(samples.dataset.states[rows])), [])
    actions = tensor(frame.action_range.normalize(samples.dataset.actions[rows[:, None] + np.arange(4)]))
    batch = Batch(seen, actions, None, seen.state, torch.ones(len(rows), dtype=torch.bool))
    return batch, frame(batch, BatchSource(samples, rows)), rows


def test_the_same_motion_elsewhere_in_the_room_is_the_same_sample():
    frame = HandFrame().fit(samples := wandering())
    (_, here, rows), (raw, there, _) = shown(frame, samples), shown(frame, wandering(0.7, (0.3, -0.2, 0)))
    for first, second in zip(*((x.observation.state, x.actions, x.goal) for x in (here, there)), strict=True):
        torch.testing.assert_close(first, second, atol=1e-4, rtol=0)
    assert (raw.actions - there.actions).abs().max() > 0.3
    torch.testing.assert_close(frame.observe(raw.observation)[1](there.actions), raw.actions, atol=1e-5, rtol=0)
    np.testing.assert_allclose(
        frame.positions(here.goal, samples.hand, rows), samples.hand.position[rows + 4], atol=1e-5
    )


def test_without_a_wrist_camera_only_the_goal_changes():
    samples = wandering()
    samples.wrist_cameras = ()
    raw, changed, _ = shown(HandFrame().fit(samples), samples)
    assert changed.observation is raw.observation and changed.actions is raw.actions and changed.goal.shape[1] == 12
