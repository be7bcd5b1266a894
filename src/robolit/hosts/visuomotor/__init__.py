"""LeRobot's ACT and Diffusion Policy as hosts: a ResNet is the backbone, and the rest is the expert."""
