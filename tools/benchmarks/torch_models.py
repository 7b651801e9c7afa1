"""The benchmarks' networks in torch, at their best: batch norm folded, channels last, and fused attention."""

import itertools
from collections.abc import Callable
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


def _mobilenet_v2_layers() -> list[Any]:
    layers, inputs = [_conv(3, 32, 3, 2), nn.ReLU6()], 32
    stages = (1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)
    for factor, outputs, count, first_stride in stages:
        for stride in [first_stride] + [1] * (count - 1):
            wide = inputs * factor
            expand = [_conv(inputs, wide), nn.ReLU6()] if factor > 1 else []
            body = nn.Sequential(*expand, _conv(wide, wide, 3, stride, wide), nn.ReLU6(), _conv(wide, outputs))
            layers.append(Residual(body) if stride == 1 and inputs == outputs else body)
            inputs = outputs
    return [*layers, _conv(inputs, 1280), nn.ReLU6()]


def mobilenet_v2() -> Any:
    return _classifier(_mobilenet_v2_layers(), 1280)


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


class CausalAttention(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.projections, self.out = heads, nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x: Any) -> Any:
        q, k, v = self.projections(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4).unbind()
        return self.out(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))


class Gpt(nn.Module):  # type: ignore[misc]
    """Its output layer shares the embedding's weight."""

    def __init__(self, words: int = 8192, width: int = 256, heads: int = 4, depth: int = 4, length: int = 128) -> None:
        super().__init__()
        self.words, self.positions = nn.Embedding(words, width), nn.Embedding(length, width)
        nn.init.xavier_uniform_(self.words.weight)
        layers = []
        for _ in range(depth):
            attention = nn.Sequential(nn.LayerNorm(width), CausalAttention(width, heads))
            expand, contract = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
            layers += [Residual(attention), Residual(nn.Sequential(nn.LayerNorm(width), expand, nn.GELU(), contract))]
        self.layers = nn.Sequential(*layers, nn.LayerNorm(width))

    def forward(self, ids: Any) -> Any:
        return F.linear(self.layers(self.words(ids) + self.positions.weight), self.words.weight)


class Gate(nn.Module):  # type: ignore[misc]
    """Squeeze and excitation."""

    def __init__(self, channels: int, squeezed: int) -> None:
        super().__init__()
        self.excite = nn.Sequential(_conv(channels, squeezed), nn.ReLU(), _conv(squeezed, channels), nn.Hardsigmoid())

    def forward(self, x: Any) -> Any:
        return x * self.excite(x.mean((2, 3), keepdim=True))


# MobileNetV3 at half width. Each block has its channels inside, in its gate if any, and outside; then its window, its
# stride and its activation.
_Block = tuple[int, int, int, int, int, Any]
_LARGE_V3: list[_Block] = [
    (8, 0, 8, 3, 1, nn.ReLU),
    (32, 0, 16, 3, 2, nn.ReLU),
    (40, 0, 16, 3, 1, nn.ReLU),
    (40, 16, 24, 5, 2, nn.ReLU),
    (64, 16, 24, 5, 1, nn.ReLU),
    (64, 16, 24, 5, 1, nn.ReLU),
    (120, 0, 40, 3, 2, nn.Hardswish),
    (104, 0, 40, 3, 1, nn.Hardswish),
    (96, 0, 40, 3, 1, nn.Hardswish),
    (96, 0, 40, 3, 1, nn.Hardswish),
    (240, 64, 56, 3, 1, nn.Hardswish),
    (336, 88, 56, 3, 1, nn.Hardswish),
    (336, 88, 80, 5, 2, nn.Hardswish),
    (480, 120, 80, 5, 1, nn.Hardswish),
    (480, 120, 80, 5, 1, nn.Hardswish),
]
_SMALL_V3: list[_Block] = [
    (8, 8, 8, 3, 2, nn.ReLU),
    (40, 0, 16, 3, 2, nn.ReLU),
    (48, 0, 16, 3, 1, nn.ReLU),
    (48, 16, 24, 5, 2, nn.Hardswish),
    (120, 32, 24, 5, 1, nn.Hardswish),
    (120, 32, 24, 5, 1, nn.Hardswish),
    (64, 16, 24, 5, 1, nn.Hardswish),
    (72, 24, 24, 5, 1, nn.Hardswish),
    (144, 40, 48, 5, 2, nn.Hardswish),
    (288, 72, 48, 5, 1, nn.Hardswish),
    (288, 72, 48, 5, 1, nn.Hardswish),
]


def _mobilenet_v3_layers(blocks: list[_Block]) -> list[Any]:
    """The stem, and then a layer for each block."""
    layers, inputs = [nn.Sequential(_conv(3, 8, 3, 2), nn.Hardswish())], 8
    for wide, squeezed, outputs, size, stride, activation in blocks:
        expand = [_conv(inputs, wide), activation()] if wide != inputs else []
        gate = [Gate(wide, squeezed)] if squeezed else []
        body = nn.Sequential(*expand, _conv(wide, wide, size, stride, wide), activation(), *gate, _conv(wide, outputs))
        layers.append(Residual(body) if stride == 1 and inputs == outputs else body)
        inputs = outputs
    return layers


class Detector(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        layers = _mobilenet_v3_layers(_LARGE_V3)
        self.stages = nn.ModuleList(nn.Sequential(*layers[a:b]) for a, b in itertools.pairwise([0, 4, 7, 13, 16]))
        self.lateral = nn.ModuleList(_conv(channels, 96) for channels in (16, 24, 56, 80))
        self.smooth = nn.ModuleList(_conv(96, 24, 3) for _ in range(4))
        enlarge = nn.ConvTranspose2d(24, 24, 2, 2), nn.ReLU(), nn.ConvTranspose2d(24, 1, 2, 2)
        self.head = nn.Sequential(_conv(96, 24, 3), nn.ReLU(), *enlarge, nn.Sigmoid())
        self.to(memory_format=torch.channels_last)

    def forward(self, x: Any) -> Any:
        levels = []
        for stage, lateral in zip(self.stages, self.lateral):
            x = stage(x)
            levels.append(lateral(x))
        for level in 2, 1, 0:
            levels[level] = levels[level] + F.interpolate(levels[level + 1], scale_factor=2)
        parts = [F.interpolate(self.smooth[level](levels[level]), scale_factor=2**level) for level in range(4)]
        return self.head(torch.cat(parts, 1))


class Recogniser(nn.Module):  # type: ignore[misc]
    """torch.compile cannot take the LSTM, which is cuDNN's. Told so, it compiles what is before it and after it."""

    def __init__(self) -> None:
        super().__init__()
        self.backbone = nn.Sequential(*_mobilenet_v3_layers(_SMALL_V3), _conv(48, 288), nn.Hardswish())
        self.lstm, self.head = nn.LSTM(288, 48, num_layers=2, bidirectional=True), nn.Linear(96, 6625)
        self.recur = torch.compiler.disable(lambda columns: self.lstm(columns)[0])
        self.to(memory_format=torch.channels_last)

    def forward(self, image: Any) -> Any:
        columns = F.interpolate(self.backbone(image), scale_factor=(1, 8)).mean(2).permute(2, 0, 1).contiguous()
        return F.softmax(self.head(self.recur(columns).transpose(0, 1)), -1)


class BoxDetector(nn.Module):  # type: ignore[misc]
    """For one image. It gives a fixed number of rows and how many of them count, so that all of it is one graph."""

    SIDE, STRIDE, CLASSES, THRESHOLD, KEPT = 320, 32, 20, 0.01, 100

    def __init__(self) -> None:
        super().__init__()
        self.network = nn.Sequential(*_mobilenet_v2_layers(), _conv(1280, 3 * (5 + self.CLASSES)))
        self.register_buffer("anchors", torch.tensor([[116, 90], [156, 198], [373, 326]]))
        self.register_buffer("cells", torch.cartesian_prod(*[torch.arange(self.SIDE // self.STRIDE)] * 2).flip(1))
        self.to(memory_format=torch.channels_last)

    def forward(self, image: Any) -> Any:
        fields = self.network(image).float().reshape(3, 5 + self.CLASSES, -1).transpose(1, 2)
        centres = (self.cells + fields[..., :2].sigmoid()) * self.STRIDE
        reach = fields[..., 2:4].exp() * self.anchors[:, None] / 2
        boxes = torch.cat([(centres - reach).clamp(min=0), (centres + reach).clamp(max=self.SIDE - 1)], -1)
        confidence = fields[..., 4:5].sigmoid()
        scores = torch.where(confidence < self.THRESHOLD, 0, confidence * fields[..., 6:].sigmoid())  # no background
        return self._matrix_nms(boxes.flatten(0, 1), scores.flatten(0, 1).T)

    def _matrix_nms(self, boxes: Any, scores: Any) -> Any:
        scores, order = scores.sort(descending=True)
        boxes = boxes[order]
        low, high = boxes[..., :2], boxes[..., 2:]
        sides = torch.minimum(high[:, :, None], high[:, None]) - torch.maximum(low[:, :, None], low[:, None])
        shared = sides[..., 0].clamp(min=0) * sides[..., 1].clamp(min=0)
        areas = (high[..., 0] - low[..., 0]) * (high[..., 1] - low[..., 1])
        overlaps = (shared / (areas[:, :, None] + areas[:, None] - shared)).tril(-1)  # with the better boxes
        decays = ((1 - overlaps) / (1 - overlaps.amax(2))[:, None]).nan_to_num(1).amin(2)
        best, places = (scores * decays).flatten().topk(self.KEPT)
        labels = 1 + places // scores.shape[1]
        rows = torch.cat([labels[:, None].float(), best[:, None], boxes.flatten(0, 1)[places]], 1)
        return rows, (best > self.THRESHOLD).sum()


def detections(rows: Any, count: Any) -> Any:
    """A box detector's result as irtool gives it. Each has to wait for the count."""
    return rows[: int(count)]


NETWORKS: dict[str, Callable[[], Any]] = {
    "resnet50": resnet50,
    "mobilenet_v2": mobilenet_v2,
    "bert_base": bert_base,
    "detector": Detector,
    "recogniser": Recogniser,
    "box_detector": BoxDetector,
}


def as_input(array: Any) -> Any:
    tensor = torch.from_numpy(array)
    return tensor.contiguous(memory_format=torch.channels_last) if tensor.dim() == 4 else tensor
