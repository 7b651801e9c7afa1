"""The benchmarks' networks in torch, at their best: batch norm folded, channels last, and fused attention."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import nn


def _conv(inputs: int, outputs: int, size: int = 1, stride: int = 1, groups: int = 1) -> Any:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups)


class Residual(nn.Module):  # type: ignore[misc]
    def __init__(self, body: Any, shortcut: Any = None) -> None:
        super().__init__()
        self.body, self.shortcut = body, shortcut or nn.Identity()

    def forward(self, x: Any) -> Any:
        return self.body(x) + self.shortcut(x)


def _classifier(layers: list[Any], features: int) -> Any:
    network = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(features, 1000))
    return network.to(memory_format=torch.channels_last)


def resnet50() -> Any:
    layers, inputs = [_conv(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], 64
    for width, count, first_stride in (64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2):
        for place, stride in enumerate([first_stride] + [1] * (count - 1)):
            body = [_conv(inputs, width), nn.ReLU(), _conv(width, width, 3, stride), nn.ReLU(), _conv(width, 4 * width)]
            layers += [
                Residual(nn.Sequential(*body), None if place else _conv(inputs, 4 * width, 1, stride)),
                nn.ReLU(),
            ]
            inputs = 4 * width
    return _classifier(layers, inputs)


def mobilenet_v2() -> Any:
    layers, inputs = [_conv(3, 32, 3, 2), nn.ReLU6()], 32
    stages = (1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)
    for factor, outputs, count, first_stride in stages:
        for stride in [first_stride] + [1] * (count - 1):
            wide = inputs * factor
            expand = [_conv(inputs, wide), nn.ReLU6()] if factor > 1 else []
            body = nn.Sequential(*expand, _conv(wide, wide, 3, stride, wide), nn.ReLU6(), _conv(wide, outputs))
            layers.append(Residual(body) if stride == 1 and inputs == outputs else body)
            inputs = outputs
    return _classifier([*layers, _conv(inputs, 1280), nn.ReLU6()], 1280)


class Attention(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.projections, self.out = nn.ModuleList(nn.Linear(768, 768) for _ in range(3)), nn.Linear(768, 768)

    def forward(self, x: Any) -> Any:
        heads = (each(x).unflatten(-1, (12, 64)).transpose(1, 2) for each in self.projections)
        if x.is_cuda and not torch.cuda.is_available():  # a build without CUDA would spell it out for fake tensors
            mixed = torch.ops.aten._scaled_dot_product_efficient_attention(*heads, None, False)[0]
        else:
            mixed = F.scaled_dot_product_attention(*heads)
        return self.out(mixed.transpose(1, 2).flatten(2))


class Embedding(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.words, self.positions = nn.Embedding(30522, 768), nn.Embedding(512, 768)

    def forward(self, ids: Any) -> Any:
        return self.words(ids) + self.positions.weight.narrow(0, 0, ids.shape[1])


def bert_base() -> Any:
    layers = [Embedding(), nn.LayerNorm(768)]
    for _ in range(12):
        feed_forward = nn.Sequential(nn.Linear(768, 3072), nn.GELU(), nn.Linear(3072, 768))
        layers += [Residual(Attention()), nn.LayerNorm(768), Residual(feed_forward), nn.LayerNorm(768)]
    return nn.Sequential(*layers)


NETWORKS = {"resnet50": resnet50, "mobilenet_v2": mobilenet_v2, "bert_base": bert_base}


def as_input(array: Any) -> Any:
    tensor = torch.from_numpy(array)
    return tensor.contiguous(memory_format=torch.channels_last) if tensor.dim() == 4 else tensor
