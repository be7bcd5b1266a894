"""The ResNets that LeRobot takes from torchvision: their ImageNet weights, and one small enough for tests."""

from collections.abc import Callable

import torchvision
from torch import nn
from torchvision.models.resnet import BasicBlock

from robolit.hosts.weights import assign, read_tensors

IMAGENET = "timm/resnet18.a1_in1k"  # torchvision's ResNet-18, with weights that the Hub has
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
PARTS = ("conv1", "bn1", "relu", "maxpool", "layer1", "layer2", "layer3", "layer4")
TINY, TINY_WIDTH = "resnet_robolit_tiny", 16


class TinyResNet(nn.Module):
    """A stem of stride 8 and one block, under the names by which LeRobot takes a ResNet apart."""

    def __init__(self, norm_layer: Callable[[int], nn.Module] = nn.BatchNorm2d, **_: object) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, TINY_WIDTH, 8, stride=8, bias=False), norm_layer(TINY_WIDTH)
        self.layer4 = nn.Sequential(BasicBlock(TINY_WIDTH, TINY_WIDTH, norm_layer=norm_layer))
        self.avgpool, self.fc = nn.AdaptiveAvgPool2d(1), nn.Linear(TINY_WIDTH, 1)


# LeRobot looks a backbone up there by its name, and the least of torchvision's own has 11 million weights.
setattr(torchvision.models, TINY, TinyResNet)


def load_pretrained(resnets: list[nn.Module], name: str) -> None:
    """Gives each of LeRobot's headless ResNets the weights of `name`, a folder or a Hub id, in torchvision's names."""
    stored = {key: x for key, x in read_tensors(name).items() if not key.endswith("num_batches_tracked")}
    for resnet in resnets:
        named = nn.ModuleDict(dict(zip(PARTS, resnet, strict=True))) if isinstance(resnet, nn.Sequential) else resnet
        assign(named, {key: tensor.clone() for key, tensor in stored.items()}, name)
