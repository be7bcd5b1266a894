"""The reader with its real sentence model. The tasks and their rewordings are model-written."""

import pytest

from robolit.errors import UnknownInstruction
from robolit.hub import SENTENCE_MODEL
from robolit.policy.instructions import InstructionReader, SentenceModel

THINGS = [f"drop the {x} into the {y}" for x in ("purple sponge", "brown spoon") for y in ("grey bin", "pink tray")]
TRAINED = [*THINGS, "open the drawer", "open the drawer and take out the towel"]


@pytest.fixture(scope="module")
def read():
    return InstructionReader(TRAINED, SentenceModel(SENTENCE_MODEL))


def test_a_trained_instruction_needs_no_model():
    assert InstructionReader(TRAINED, None)("  Open the DRAWER! ") == "open the drawer"
    assert InstructionReader([""], None)("") == ""


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("my sister is visiting, so kindly toss the brown spoon in the pink tray before lunch", 3),
        ("deposit the violet sponge inside the gray trash can", 0),
        ("don't forget to drop the brown spoon into the grey bin", 2),
        ("please open the drawer", 4),
        ("please open the drawer and remove the towel", 5),
    ],
)
def test_a_rewording_is_read_as_its_instruction(read, text, meant):
    assert read(text) == TRAINED[meant]


def test_an_instruction_is_not_refused_for_having_a_near_twin(read):
    twins = [f"pick up the black bowl {where} the ramekin and place it on the plate" for where in ("on", "next to")]
    reader = InstructionReader(twins, read._embed)
    assert [reader(f"i would like you to {twin}") for twin in twins] == twins


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("make me a coffee", "near none"),
        ("", "near none"),
        ("?!", "near none"),
        ("drop the hammer into the grey bin", "about as near"),
        ("do not drop the purple sponge into the grey bin", "forbids"),
        ("drop the sponge " * 101, "more than 200 words"),
    ],
)
def test_other_text_is_refused_with_the_reason_and_what_is_known(read, text, reason):
    with pytest.raises(UnknownInstruction, match=f"{reason}.*trained on: {TRAINED[0]};"):
        read(text)
