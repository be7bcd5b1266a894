"""Seeds that depend on what a thing is, not on when it is drawn."""

import hashlib


def seed_for(*identity: int | str) -> int:
    """A 32-bit seed that is the same for the same `identity`, in every process."""
    return int.from_bytes(hashlib.sha256(repr(identity).encode()).digest()[:4])
