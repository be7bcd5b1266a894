import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from robolit.deploy.controller import Controller, Pace
from robolit.policy.blending import Blender, blended
from robolit.policy.protocol import Query

HORIZON, FPS = 30, 30


def guess(step):
    """A ramp of 0.2 a step, which each chunk misses by 1.5 to one side or the other; and a switch."""
    side = 1 if step // 15 % 2 else -1
    return np.column_stack([0.2 * (step + np.arange(HORIZON)) + 1.5 * side, np.full(HORIZON, side)])


def test_a_jump_between_chunks_is_spread_out_and_a_switch_is_left_alone():
    blend, looks = Blender([True, False], FPS), range(0, 90, 15)
    raw, smooth = (np.vstack([make(step)[:15] for step in looks]) for make in (guess, lambda x: blend(guess(x), x)))
    assert np.abs(np.diff(raw[:, 0], 2)).max() == pytest.approx(3)
    assert np.abs(np.diff(smooth[:, 0], 2)).max() < 0.11 and np.array_equal(smooth[:, 1], raw[:, 1])
    np.testing.assert_allclose(smooth[14::15], raw[14::15])


def test_episodes_are_blended_apart_and_each_begins_afresh():
    predict = blended(lambda queries: [guess(x.step) for x in queries], lambda: Blender([True, False], FPS))

    def ask(*moments):
        return predict([Query({}, (), "", slot=slot, step=step) for slot, step in moments])

    ask((0, 0))
    later, other = ask((0, 15), (1, 15))
    assert later[0, 0] < guess(15)[0, 0] - 2.9 and np.array_equal(other, guess(15))
    assert np.array_equal(ask((0, 0))[0], guess(0))


class Slow:
    """But for its first, it gives a chunk only once the arm has taken nine more steps."""

    has_memory, history, config = False, 0, SimpleNamespace(horizon=HORIZON, execute_steps=15, fps=FPS)

    def __init__(self):
        self.steps, self.moved = 0, threading.Condition()

    def blender(self):
        return Blender([False], FPS)

    def predict_batch(self, queries):
        (query,) = queries
        with self.moved:
            assert not query.step or self.moved.wait_for(lambda: self.steps >= query.step + 9, timeout=5)
        return (query.step + np.arange(HORIZON))[None, :, None]


def test_the_arm_moves_on_while_the_policy_thinks_and_each_action_is_for_its_own_step():
    policy, pace, actions = Slow(), Pace.of([Slow()], 0.3), []
    assert (pace.execute_steps, pace.delay) == (15, 9)
    with ThreadPoolExecutor(1) as thinker:
        controller = Controller(policy, SimpleNamespace(wait=lambda: None), Pace(15, 0, pace.delay), thinker)
        for _ in range(100):
            actions.append(controller(Query({}, (), ""))[0])
            with policy.moved:
                policy.steps += 1
                policy.moved.notify()
    assert actions == list(range(100))


def test_a_policy_that_thinks_for_over_half_a_chunk_stops_the_arm_instead():
    assert Pace.of([Slow()], 0.6) == Pace(15, 0.6, delay=0)
