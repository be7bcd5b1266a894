"""LIBERO (Liu et al., 2023). Only `scene` imports the simulator, and only in worker processes."""
