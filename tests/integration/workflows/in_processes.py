"""Run by torch's launcher: trains each of the runs described on the command line."""

import json
import sys

import torch

import robolit

for options in json.loads(sys.argv[1]):
    robolit.train(**options)
# As `robolit train` does: the group's threads can abort an interpreter that exits under them.
torch.distributed.destroy_process_group()
