"""Small datasets, written by LeRobot or, faster, by hand. A frame's brightness tells its episode and step."""

import itertools
import json
from fractions import Fraction

import av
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


def edit_table(root, change, pattern="data/*/*.parquet"):
    for path in root.glob(pattern):
        change(pd.read_parquet(path)).to_parquet(path)


def edit_listing(root, change):
    edit_table(root, change, "meta/episodes/*/*.parquet")


TOP, TASK = "observation.images.top", "stack the cups"
JOINTS = ["pan.pos", "lift.pos", "gripper.pos"]


def numbered_frame(episode, step):
    """Its upper half's grey tells the step, and its lower half's the episode."""
    return np.repeat(np.uint8([10 + 6 * step % 240, 10 + 30 * episode % 240]), 16 * 48 * 3).reshape(32, 48, 3)


def number_of(frame):
    """The (episode, step) that a (3, height, width) frame of bytes shows."""
    return round((float(frame[1, 26, 24]) - 10) / 30), round((float(frame[1, 5, 24]) - 10) / 6)


def write_video(path, images, rate=10, ticks=None, codec="libx264", **options):
    """`ticks` are the frames' times, in units of 1 / `rate` seconds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as video:
        rate = Fraction(rate).limit_denominator(1001)
        height, width, _ = images[0].shape
        stream = video.add_stream(codec, rate, {"crf": "4", "g": "5"} | options, width=width, height=height)
        for tick, image in zip(ticks or itertools.count(), images, strict=False):
            frame = av.VideoFrame.from_ndarray(image)
            frame.pts, frame.time_base = tick, 1 / rate
            video.mux(stream.encode(frame))
        video.mux(stream.encode())


def write_by_hand(root, version="v3.0", episodes=(0, 1, 2), frames=20, fps=10, video_fps=None, steps=None, times=None):
    """Writes a dataset in milliseconds, without LeRobot. In v3.0 the episodes share one table and one video.

    Each episode is filmed for `frames` frames. Those at `steps` get a row, stamped with `times`.
    """
    steps, video_fps, old = np.array(steps or range(frames)), video_fps or fps, version < "v3"
    (root / "meta").mkdir(parents=True)
    (root / "data/chunk-000").mkdir(parents=True)
    episode, step = np.repeat(episodes, len(steps)), np.tile(steps, len(episodes))
    joints = list(np.sin(episode[:, None] + step[:, None] / [5, 7, 9]).astype("float32"))
    rows = pd.DataFrame({"observation.state": joints, "action": joints, "episode_index": episode, "task_index": 0})
    rows["timestamp"] = np.tile(steps / fps if times is None else times, len(episodes)).astype("float32")
    rows["frame_index"], rows["index"] = rows.index % len(steps), rows.index
    features = {key: {"dtype": str(rows[key].dtype), "shape": [1], "names": None} for key in rows}
    features |= {key: {"dtype": "float32", "shape": [3], "names": JOINTS} for key in ("observation.state", "action")}
    features[TOP] = {"dtype": "video", "shape": [32, 48, 3], "names": ["height", "width", "channels"]}
    info = {"codebase_version": version, "fps": fps, "features": features, "chunks_size": 1000, "total_tasks": 1}
    info |= {"total_episodes": len(episodes), "total_frames": len(rows)}
    listing = pd.DataFrame({"episode_index": episodes, "tasks": [[TASK]] * len(episodes), "length": len(steps)})
    if old:
        info["data_path"] = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
        info["video_path"] = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
        for index, table in rows.groupby("episode_index"):
            place = {"episode_chunk": index // 1000, "episode_index": index, "video_key": TOP}
            (path := root / info["data_path"].format(**place)).parent.mkdir(exist_ok=True)
            table.to_parquet(path, index=False)
            images = [numbered_frame(index, step) for step in range(frames)]
            write_video(root / info["video_path"].format(**place), images, video_fps)
        listing.to_json(root / "meta/episodes.jsonl", orient="records", lines=True)
        (root / "meta/tasks.jsonl").write_text(json.dumps({"task_index": 0, "task": TASK}))
    else:
        info["data_path"] = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
        info["video_path"] = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
        rows.to_parquet(root / "data/chunk-000/file-000.parquet")
        images = [numbered_frame(index, step) for index in episodes for step in range(frames)]
        write_video(root / f"videos/{TOP}/chunk-000/file-000.mp4", images, video_fps)
        for edge, place in (("from", listing.index), ("to", listing.index + 1)):
            listing[f"dataset_{edge}_index"] = place * len(steps)
            listing[f"videos/{TOP}/{edge}_timestamp"] = place * frames / video_fps
        listing[[f"{part}/{unit}_index" for part in ("data", f"videos/{TOP}") for unit in ("chunk", "file")]] = 0
        (root / "meta/episodes/chunk-000").mkdir(parents=True)
        listing.to_parquet(root / "meta/episodes/chunk-000/file-000.parquet")
        pd.DataFrame({"task_index": [0]}, index=pd.Index([TASK], name="task")).to_parquet(root / "meta/tasks.parquet")
    (root / "meta/stats.json").write_text("{}")
    (root / "meta/info.json").write_text(json.dumps(info))
    return root
