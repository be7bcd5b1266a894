"""Seeds that depend on what a thing is, not on when it is drawn."""

import hashlib


def seed_for(*identity: int | str) -> int:
    return int.from_bytes(hashlib.sha256(repr(identity).encode()).digest()[:4])
