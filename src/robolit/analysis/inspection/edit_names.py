"""How stored figures name the edits. Apart from the edits themselves, so that `compare` need not import torch."""

from robolit.evaluation.contract import CLEAN

INSTRUCTION, WITHOUT = "instruction", "no "


def is_harmless(edit: str) -> bool:
    return edit not in (CLEAN, INSTRUCTION)
