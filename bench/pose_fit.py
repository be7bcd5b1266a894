"""A run's pose error beside that of copying the state, on the frames that it trained on and on those held out.

python bench/pose_fit.py RUN DATASET    # one whose state is the goal
"""

import sys
from pathlib import Path

import torch

import robolit
from robolit.data.lerobot.dataset import open_dataset
from robolit.data.samples import Samples
from robolit.storage import read_json
from robolit.training.batches import Batches
from robolit.training.held_out import measure
from robolit.training.images import Images

run = Path(sys.argv[1])
stored, policy = read_json(run / "run.json"), robolit.load(run)
plan, dataset = stored["plan"], open_dataset(sys.argv[2])
images = Images(dataset, policy.model.host, False, plan["cache_features"], plan["frame_stride"])
images.fill()
batches = Batches(Samples(dataset, policy.card.horizon, plan["held_out"]), images, 8, 0, torch.device(policy.device))
for name, rows in (("trained on", batches.training_rows), ("held out", batches.held_out_rows)):
    batches.held_out_rows = rows
    print(f"{name}, {len(rows)} frames:", measure(policy.model, batches.held_out(8)))
