"""LeRobot's LeKiwi client, against a host on loopback."""

import json
from threading import Thread

import numpy as np
import zmq
from lerobot.robots.lekiwi import LeKiwiClient, LeKiwiClientConfig

from robolit.data.limits import Limits
from robolit.deploy.arm import Arm


def test_a_lekiwi_connects_moves_and_stops(tmp_path):
    with zmq.Context() as context, context.socket(zmq.PULL) as commands, context.socket(zmq.PUSH) as readings:
        commands.rcvtimeo, readings.linger = 5000, 0
        ports = [socket.bind_to_random_port("tcp://127.0.0.1") for socket in (commands, readings)]
        options = {"port_zmq_cmd": ports[0], "port_zmq_observations": ports[1], "calibration_dir": tmp_path}
        config = LeKiwiClientConfig(remote_ip="127.0.0.1", cameras={}, **options)
        names = list(LeKiwiClient(config).action_features)
        reading = json.dumps(dict.fromkeys(names, 10.0) | {"_cams": []}).encode()
        (host := Thread(target=readings.send, args=[reading], daemon=True)).start()  # It waits for the client.
        arm = Arm(config, names, 30)
        with arm.connected(lambda message: None):
            host.join()
            arm.observe()
            arm.move(np.full(9, 50.0), Limits(names, [0] * 9, [20] * 9, [2] * 9, [4] * 9, [10] * 9))
            moving = list(commands.recv_json().values())
        assert moving == [12] * 6 + [20] * 3 and list(commands.recv_json().values()) == [12] * 6 + [0] * 3
