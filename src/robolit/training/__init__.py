"""Both stages on accelerate; run folders and checkpoints."""
