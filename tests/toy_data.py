"""Small datasets, written by LeRobot's own writer. A frame's brightness tells its episode and step."""

import json

import numpy as np
import pandas as pd

LENGTHS = (12, 9, 14, 10, 11, 13)
CAMERAS = {"front": (32, 48), "wrist": (32, 32)}
INSTRUCTIONS = ("push the cube left", "lift the cube")
STATE_NAMES = ["x", "y", "z", "yaw"]


def brightness(episode, step):
    return 20 + 12 * step + 9 * episode


def write_dataset(
    root,
    episodes,
    cameras=CAMERAS,
    fps=10,
    kind="video",
    state_names=STATE_NAMES,
    action_names=None,
    showing_actions=False,
):
    """`episodes` holds (states, actions, instruction)."""
    from lerobot.configs.video import RGBEncoderConfig
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    features = {
        f"observation.images.{name}": {"dtype": kind, "shape": (*size, 3), "names": ["height", "width", "channels"]}
        for name, size in cameras.items()
    }
    features["observation.state"] = {"dtype": "float32", "shape": episodes[0][0].shape[1:], "names": state_names}
    features["action"] = {"dtype": "float32", "shape": episodes[0][1].shape[1:], "names": action_names}
    encoder = RGBEncoderConfig(vcodec="h264", crf=10, g=4)
    dataset = LeRobotDataset.create("local/toy", fps, features, root=root, rgb_encoder=encoder)
    for episode, (states, actions, instruction) in enumerate(episodes):
        for step, (state, action) in enumerate(zip(states, actions, strict=True)):
            frame = {"observation.state": state.astype("float32"), "action": action.astype("float32")}
            for name, size in cameras.items():
                frame[f"observation.images.{name}"] = image = np.full(
                    (*size, 3), brightness(episode, step) % 256, "uint8"
                )
                if showing_actions:
                    image[:] = 255 * action
                    continue
                image[:8, : 4 + step] = (200, 40, 40) if name == "front" else (40, 40, 200)
            dataset.add_frame(frame | {"task": instruction})
        dataset.save_episode(parallel_encoding=False)
    dataset.finalize()
    return root


def write_toy_dataset(root, **options):
    random, episodes = np.random.default_rng(0), []
    for index, length in enumerate(LENGTHS):
        actions = 100 + (-1) ** index * np.array([1, 2, 3]) + random.normal(0, 0.05, (length, 3))
        states = np.column_stack([np.cumsum(actions - 100, axis=0), np.linspace(0, 1, length)])
        episodes.append((states, actions, INSTRUCTIONS[index % 2]))
    return write_dataset(root, episodes, **options)


def edit_json(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


def edit_table(root, change):
    (path,) = root.glob("data/*/*.parquet")
    change(pd.read_parquet(path)).to_parquet(path)
