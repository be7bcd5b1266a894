"""How stored figures name the edits. Apart from the edits themselves, so that `compare` need not import torch."""

from robolit.evaluation.contract import CLEAN

INSTRUCTION, WITHOUT = "instruction", "no "


def is_harmless(edit: str) -> bool:
    """Whether the edit leaves the task as it was, so that the chunk should not change."""
    return edit not in (CLEAN, INSTRUCTION)
