import pytest
import torch

from robolit.method import (
    Features,
    GoalEncoder,
    InterfaceConfig,
    KeyValueProjection,
    LatentInterface,
    Layer,
    PoseDecoder,
    Tokens,
    goals_ahead,
    pose_loss,
)
from robolit.method.attention import AttentionBlock

SMALL = InterfaceConfig(latents=4, width=8, heads=2, groups=2, goal_tokens=2, mlp_width=8)


def count(*modules):
    return sum(parameter.numel() for module in modules for parameter in module.parameters())


def test_paper_sizes_give_the_papers_counts():
    paper = InterfaceConfig()
    with torch.device("meta"):
        interface, projection = LatentInterface(paper, 18, 2048, 2048), KeyValueProjection(paper, 18, 256)
        assert count(PoseDecoder(paper, 8)) == 3_414_536
        assert GoalEncoder(paper, 8)(torch.zeros(3, 8)).shape == (3, 8, 768)
    assert count(interface.blocks[0].mix) == 7_087_872
    assert count(interface.blocks[0].read_vision) == count(interface.blocks[0].read_semantics) == 9_058_048
    assert round(count(interface, projection), -5) == 153_700_000
    assert interface.groups == [0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4, 5, 5, 5]


def test_latents_are_carried_forward_and_never_back():
    interface = LatentInterface(SMALL, 3, 5, 6)
    layers = [Layer(Tokens.of(torch.randn(2, 3, 5)), Tokens.of(torch.randn(2, 4, 6))) for _ in range(3)]
    before = interface(Features(layers))
    layers[1] = Layer(layers[1].semantic, Tokens.of(torch.randn(2, 4, 6)))
    assert [torch.equal(*pair) for pair in zip(before, interface(Features(layers)), strict=True)] == [
        True,
        False,
        False,
    ]


def test_an_empty_stream_is_a_masked_one():
    interface, semantic = LatentInterface(SMALL, 2, 5, 6), Tokens.of(torch.randn(2, 3, 5))
    empty, masked = Tokens.of(torch.zeros(2, 0, 6)), Tokens(torch.randn(2, 4, 6), torch.zeros(2, 4, dtype=torch.bool))
    torch.testing.assert_close(*(interface(Features([Layer(semantic, visual)] * 2)) for visual in (empty, masked)))


@pytest.mark.parametrize("latents", [2, 20])  # Few take the short cut, and many the usual way.
def test_a_block_reads_what_a_plain_softmax_reads(latents):
    torch.manual_seed(0)
    block, queries = AttentionBlock(16, 2, context_width=6), torch.randn(3, latents, 16)
    for parameter in block.parameters():
        parameter.data.normal_(std=0.5)
    context = Tokens(
        torch.randn(3, 9, 6), torch.arange(9) < torch.tensor([[9], [4], [0]]), value_pos_embed=torch.randn(9, 6)
    )
    normed = block.context_norm(context.values)
    asked, keys, values = (
        x.unflatten(-1, (2, 8)).transpose(1, 2)
        for x in (block.query(block.norm(queries)), block.key(normed), block.value(normed + context.value_pos_embed))
    )
    weights = (asked @ keys.mT / 8**0.5).masked_fill(~context.mask[:, None, None], -torch.inf).softmax(-1).nan_to_num()
    mixed = queries + block.output((weights @ values).transpose(1, 2).flatten(2))
    expected = mixed + block.feed_forward(block.feed_forward_norm(mixed))
    torch.testing.assert_close(block(queries, context), expected, atol=1e-4, rtol=1e-4)


def test_keys_keep_their_size_however_the_tokens_grow():
    keys, _ = KeyValueProjection(SMALL, 2, 6)(38 * torch.randn(2, 4, 8), layer=1)
    torch.testing.assert_close(keys.square().mean(dim=-1), torch.ones(2, 4))


def test_goals_past_the_end_are_the_last_state_and_not_valid():
    goals, valid = goals_ahead(torch.arange(5.0)[:, None], horizon=2)
    assert goals[:, 0].tolist() == [2, 3, 4, 4, 4]
    assert valid.tolist() == [True, True, True, False, False]


def test_pose_loss_counts_only_valid_goals():
    predicted, goal = torch.tensor([[1.0, 3.0], [50.0, 50.0]]), torch.zeros(2, 2)
    assert pose_loss(predicted, goal, torch.tensor([True, False])) == 5
    assert pose_loss(predicted, goal, torch.tensor([False, False])) == 0


@pytest.mark.parametrize("sizes", [{"latents": 4}, {"heads": 7}, {"groups": 0}])
def test_impossible_sizes_are_refused(sizes):
    with pytest.raises(ValueError):
        InterfaceConfig(**sizes)
