"""`--stage1-steps auto`: Stage 1 ends when its held-out loss stops falling."""

from collections.abc import Sequence

MEASUREMENTS = 25  # at most
PATIENCE = 3
PROGRESS = 0.02


def interval(limit: int) -> int:
    """Steps between measurements, in a Stage 1 of at most `limit` steps."""
    return max(1, limit // MEASUREMENTS)


def stage1_length(limit: int, losses: Sequence[float]) -> int:
    """The step at which it ends, or `limit` while the last few losses still beat the best before them."""
    earlier, recent = losses[:-PATIENCE], losses[-PATIENCE:]
    return len(losses) * interval(limit) if earlier and min(recent) > (1 - PROGRESS) * min(earlier) else limit
