"""A trained policy: its checkpoints, its preprocessing, and how it is asked to act."""
