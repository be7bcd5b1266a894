"""A run's pose error beside that of copying the state, on the frames that it trained on and on those held out.

python bench/pose_fit.py RUN DATASET
"""

import sys

import robolit
from robolit.data.augmentation import NONE
from robolit.training.batches import Batches
from robolit.training.experiment import Experiment
from robolit.training.held_out import measure
from robolit.training.images import Images

experiment, policy = Experiment.of(sys.argv[2], sys.argv[1], {}), robolit.load(sys.argv[1])
data, samples = experiment.config.data, experiment.samples
images = Images(samples.dataset, policy.host, NONE, data.cache == "features", data.frame_stride)
images.fill()
batches = Batches(samples, images, 8, 0, policy.device, policy.config.recipe.transforms)
for name, rows in (("trained on", batches.training_rows), ("held out", batches.held_out_rows)):
    batches.held_out_rows = rows
    print(f"{name}, {len(rows)} frames:", measure(policy.model, batches.held_out(8)))
