"""From LeRobot datasets to training batches."""
