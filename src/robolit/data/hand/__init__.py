"""The hand's own frame, and the camera that rides on it."""
