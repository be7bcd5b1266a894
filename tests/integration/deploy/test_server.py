import http.client
import json
import math
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

import robolit
from robolit import RobolitError
from robolit.deploy import openpi
from robolit.deploy.safety import Guard

TOKEN = "a-token-for-the-tests"
FRONT = np.arange(32 * 48 * 3).astype("uint8").reshape(32, 48, 3)
IMAGES, STATE = {"front": FRONT, "wrist": FRONT[:, :32]}, np.array([1, 2, 3, 0.5])
REQUEST = {"images": IMAGES, "state": STATE, "prompt": "lift the cube", "seed": 5}


@pytest.fixture(scope="module")
def server(toy_run):
    with robolit.serve(toy_run, port=0, token=TOKEN, rename={"wrist_image": "wrist"}, limit_scale=math.inf) as started:
        yield started


@pytest.fixture(scope="module")
def policy(toy_run):
    return robolit.load(toy_run)


@contextmanager
def client(server, token=TOKEN, **options):
    with connect(server.url, additional_headers={"Authorization": f"Api-Key {token}"}, proxy=None, **options) as socket:
        socket.recv()

        def ask(request):
            socket.send(openpi.pack(request) if isinstance(request, dict) else request)
            return reply if isinstance(reply := socket.recv(), str) else openpi.unpack(reply)["actions"]

        yield ask


def test_the_real_openpi_client_gets_the_actions_of_predict(server, policy):
    alone = ["uv", "run", "--quiet", "--isolated", "--no-project", "--python", sys._base_executable]
    libraries = ["--with", "openpi-client==0.1.2", "--with", "typing-extensions"]
    command = [*alone, *libraries, Path(__file__).with_name("openpi_user.py"), str(server.port), TOKEN]
    found = json.loads(
        subprocess.check_output(command, env=os.environ | {"no_proxy": os.environ.get("no_proxy", "") + ",127.0.0.1"})
    )
    assert np.array_equal(found["chunks"], [policy.predict(IMAGES, STATE, "lift the cube", seed=5)] * 2)
    assert (found["metadata"]["fps"], found["metadata"]["units"]) == (10, None)
    assert "no prompt" in found["refusal"] and found["metadata"]["cameras"] == {"front": [32, 48], "wrist": [32, 32]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"state": STATE[:3]}, "must be 4 numbers"),
        ({"state": STATE * np.nan}, "not finite"),
        ({"state": STATE * 1e300}, "not finite"),
        ({"images": {"front": FRONT, "wirst": FRONT}}, "camera wrist; the message has front, wirst"),
        ({"step": -1}, "step must be a whole number"),
        ({"images": {"front": FRONT}}, "No image from the camera wrist"),
        ({"images": IMAGES | {"wrist": None}}, "--absent"),
        ({"images": IMAGES | {"wrist": FRONT}}, "in those proportions"),
        ({"images": IMAGES | {"front": FRONT / 255}}, "must be RGB uint8"),
        ({"images": IMAGES | {"front": np.zeros((3000, 4500, 3), "uint8")}}, "over 32 MB"),
        ({"observation/state": STATE}, "twice"),
        ({"prompt": "lift " * 800_000}, "the limit is 2,000"),
        ({"lift " * 800_000: 1}, "the limit is 2,000"),
        ({"promt": "lift"}, "Did you mean prompt"),
        ({"state": {b"__ndarray__": True, b"dtype": "|O", b"shape": [1], b"data": bytes(8)}}, "not openpi's"),
        (b"\xc1", "not openpi's"),
        ("text", "not openpi's"),
    ],
)
def test_a_bad_request_gets_an_error_and_the_next_is_answered(server, change, message):
    with client(server) as ask:
        assert message in ask(REQUEST | change if isinstance(change, dict) else change)
        assert ask(REQUEST).shape == (4, 3)


def test_openpis_stock_requests_are_answered_as_plain_ones(server, policy):
    """Its DROID client pads each image to a square, sends a camera too many, and gives the state in two parts."""
    request = {"observation/front": np.pad(FRONT, ((8, 8), (0, 0), (0, 0))), "observation/wrist_image": IMAGES["wrist"]}
    request |= {"observation/spare": FRONT, "prompt": "lift the cube", "seed": 5}
    request |= {"observation/joint_position": STATE[:3], "observation/gripper_position": STATE[3:]}
    with client(server) as ask:
        assert np.array_equal(ask(request), policy.predict(IMAGES, STATE, "lift the cube", seed=5))
    health = http.client.HTTPConnection("127.0.0.1", server.port)
    health.request("GET", "/healthz")
    assert health.getresponse().read() == b"OK\n"


def test_clients_at_once_each_get_their_own_answers(server, policy):
    def session(seed):
        with client(server) as ask:
            return [ask(REQUEST | {"seed": seed}) for _ in range(5)]

    with ThreadPoolExecutor(4) as pool:
        for seed, chunks in enumerate(list(pool.map(session, range(8)))):
            assert np.array_equal(chunks, [policy.predict(IMAGES, STATE, "lift the cube", seed)] * 5)


def test_only_a_program_with_the_token_is_let_in(server, toy_run, monkeypatch):
    for options, status in (({"token": "wrong"}, "401"), ({"origin": "http://localhost"}, "403")):
        with pytest.raises(InvalidStatus, match=status), client(server, **options):
            pass
    monkeypatch.delenv("ROBOLIT_TOKEN", raising=False)
    with pytest.raises(RobolitError, match="Set ROBOLIT_TOKEN"), robolit.serve(toy_run, bind="0.0.0.0", port=0):
        pass


def test_chunks_are_limited_by_default_and_a_camera_can_be_declared_absent(toy_run, policy):
    with robolit.serve(toy_run, port=0, absent=["wrist"], prompt="lift it") as server, client(server) as ask:
        chunk = ask({"images": {"front": FRONT}, "state": STATE, "seed": 1})
    assert server.url.startswith("ws://127.0.0.1:")
    free = policy.predict(IMAGES | {"wrist": None}, STATE, "lift it", seed=1)
    assert np.array_equal(chunk, Guard.of(policy).chunk(free, STATE))
    steps = [np.abs(np.diff(x, axis=0)).max(axis=0) - policy.limits.step for x in (chunk, free)]
    assert steps[0].max() < 1e-4 < steps[1].max()
