"""Run by the tests in an environment of its own, since openpi-client needs NumPy 1: PORT TOKEN."""

import json
import sys

import numpy as np
from openpi_client.websocket_client_policy import WebsocketClientPolicy

client = WebsocketClientPolicy("127.0.0.1", int(sys.argv[1]), api_key=sys.argv[2])
front = np.arange(32 * 48 * 3).astype("uint8").reshape(32, 48, 3)
wrist, state, shared = front[:, :32], np.array([1, 2, 3, 0.5]), {"prompt": "lift the cube", "seed": np.int64(5)}
try:
    client.infer({"state": state})
except RuntimeError as error:
    refusal = str(error)
requests = [
    {"images": {"front": front.transpose(2, 0, 1), "wrist": wrist}, "state": state},
    {"observation/front": front, "observation/wrist_image": wrist, "observation/state": state},
]
chunks = [client.infer(request | shared)["actions"].tolist() for request in requests]
print(json.dumps({"metadata": client.get_server_metadata(), "refusal": refusal, "chunks": chunks}))
