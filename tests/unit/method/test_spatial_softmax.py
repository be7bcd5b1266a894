from dataclasses import replace

import torch

from robolit.method import Batch, Features, InterfaceConfig, Layer, Tokens
from robolit.method.losses import LossInputs, pointing_error
from robolit.method.spatial_softmax import KEY_WIDTH, SpatialSoftmaxInterface

CONFIG = InterfaceConfig(latents=2, width=8, heads=2, groups=1, goal_tokens=1)


def scene(*places):
    """Two cameras of 4 by 6 patches. Each sample's wrist camera shows one thing, at its (row, column)."""
    patches = torch.zeros(len(places), 2, 4, 6, KEY_WIDTH)
    for sample, (row, column) in enumerate(places):
        patches[sample, 1, row, column] = 1
    layer = Layer(Tokens.of(torch.ones(len(places), 1, 5)), Tokens.of(patches.flatten(1, 3)))
    return Features([layer], {"front": (4, 6), "wrist": (4, 6)}, state=torch.zeros(len(places), 3))


def interface():
    torch.manual_seed(0)
    return SpatialSoftmaxInterface(CONFIG, ("front", "wrist"), 3, 5, KEY_WIDTH)


def test_pointing_teaches_a_query_to_read_where_a_thing_is():
    reader, features = interface(), scene((0, 5), (3, 1), (2, 2))
    points = torch.tensor([[[5 / 6, -0.75]], [[-0.5, 0.75]], [[2.0, 2.0]]])
    batch = Batch(None, torch.zeros(3), None, None, None, image_points={"wrist": points})
    optimizer = torch.optim.Adam(reader.parameters(), 0.003)
    for _ in range(30):
        optimizer.zero_grad()
        pointing_error(LossInputs(batch, features, [], None, reader)).backward()
        optimizer.step()
    assert reader.scores(scene((1, 4)), "wrist")[0, 0].argmax() == 1 * 6 + 4
    out_of_view = replace(batch, image_points={"wrist": points + 5})
    assert pointing_error(LossInputs(out_of_view, features, [], None, reader)) == 0


def test_a_sharp_query_reads_the_place_from_the_top_left():
    reader, read = interface(), []
    reader.queries[-1].bias.data.fill_(1)
    reader.shortcut.register_forward_pre_hook(lambda _, inputs: read.append(inputs[0]))
    reader(scene((0, 5)))
    front, wrist = (read[0][0, :-3].view(2, -1, 2) / 3).unbind()
    assert front.abs().max() < 1e-5 and (wrist - torch.tensor([5 / 6, -0.75])).abs().max() < 1e-4


def test_the_instruction_alone_does_not_reach_the_latents():
    reader, features = interface(), scene((0, 0), (0, 0))
    told = Tokens.of(torch.randn(2, 1, 5))
    seeing = replace(features, layers=[replace(features.layers[0], semantic=told)])
    assert not torch.allclose(*reader(seeing)[0])
    blind = replace(seeing.layers[0].visual, mask=torch.zeros(2, 48, dtype=torch.bool))
    torch.testing.assert_close(*reader(replace(seeing, layers=[Layer(told, blind)]))[0])
