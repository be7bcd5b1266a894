"""Scoring a policy: what a benchmark must offer, the episode runner, its workers and the results."""
