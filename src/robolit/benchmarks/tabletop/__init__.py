"""`tabletop`: a gripper, three objects and three plates, placed anew in every episode. It needs no OpenGL."""

from gymnasium import register

register("robolit/Tabletop-v0", entry_point="robolit.benchmarks.tabletop.env:TabletopEnv")
