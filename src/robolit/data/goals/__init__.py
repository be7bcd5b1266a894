"""What the goal is made of: a stored pose, a pose by kinematics, or the whole state."""
