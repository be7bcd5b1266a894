"""Run by torch's launcher: trains each of the runs described on the command line."""

import json
import sys

import robolit

for options in json.loads(sys.argv[1]):
    robolit.train(**options)
