"""What is timed: a network, and the inputs that irtool and its peer are both given."""

import itertools

import attrs
import numpy as np

from irtool.ir.types import Array

Shape = tuple[int, ...]
Feeds = dict[str, Array]
VOCABULARIES = {"bert_base": 30522, "gpt": 8192}
_ROTATED = 4  # sets of inputs, so that no call finds its own in the cache
_SIZE_STEP = 32


@attrs.frozen
class Workload:
    """`small` has the shapes for a rehearsal. With `sizes_change`, the shapes are upper bounds."""

    network: str
    shapes: dict[str, Shape]
    small: dict[str, Shape]
    sizes_change: bool = False

    def feeds(self, calls: int, is_small: bool) -> list[Feeds]:
        """The inputs to go round, in so many calls."""
        rng, shapes = np.random.default_rng(1), self.small if is_small else self.shapes
        if self.sizes_change:
            return [{"image": rng.standard_normal(shape, "float32")} for shape in _new_sizes(shapes["image"], calls)]

        def draw(shape: Shape) -> Array:
            if self.network in VOCABULARIES:
                return rng.integers(0, VOCABULARIES[self.network], shape)
            return rng.standard_normal(shape, "float32")

        return [{name: draw(shape) for name, shape in shapes.items()} for _ in range(_ROTATED)]


def _new_sizes(largest: Shape, count: int) -> list[Shape]:
    """No two are alike. The largest is first, so that nobody has to allocate memory later."""
    batch, channels, *sides = largest
    first, *others = itertools.product(*(range(side, side // 3, -_SIZE_STEP) for side in sides))
    chosen = np.random.default_rng(2).choice(len(others), count - 1, replace=False)
    return [(batch, channels, *size) for size in [first, *(others[place] for place in chosen)]]


def _of(network: str, names: str, shape: Shape, small: Shape, sizes_change: bool = False) -> Workload:
    """One whose inputs all have the same shape."""
    return Workload(network, dict.fromkeys(names.split(), shape), dict.fromkeys(names.split(), small), sizes_change)


def _product(rows: int) -> Workload:
    return Workload("product", {"x": (rows, 72), "w": (72, 120)}, {"x": (rows // 1000, 72), "w": (72, 120)})


ROW_KERNELS = "scale_and_gelu", "softmax", "layer_norm"
WORKLOADS = {
    "resnet50.1": _of("resnet50", "image", (1, 3, 224, 224), (1, 3, 224, 224)),
    "resnet50.32": _of("resnet50", "image", (32, 3, 224, 224), (2, 3, 224, 224)),
    "mobilenet_v2.1": _of("mobilenet_v2", "image", (1, 3, 224, 224), (1, 3, 224, 224)),
    "mobilenet_v2.32": _of("mobilenet_v2", "image", (32, 3, 224, 224), (2, 3, 224, 224)),
    "bert_base.1": _of("bert_base", "ids", (1, 128), (1, 128)),
    "bert_base.32": _of("bert_base", "ids", (32, 128), (2, 128)),
    "detector": _of("detector", "image", (1, 3, 928, 960), (1, 3, 128, 160), sizes_change=True),
    "detector_at_640": _of("detector", "image", (1, 3, 640, 640), (1, 3, 64, 64)),
    "box_detector": _of("box_detector", "image", (1, 3, 320, 320), (1, 3, 320, 320)),
    "recogniser": _of("recogniser", "image", (8, 3, 32, 320), (2, 3, 32, 64)),
    "gpt_step": _of("gpt", "ids targets", (32, 128), (1, 128)),
    "causal_attention": _of("causal_attention", "q k v", (8, 16, 2048, 64), (1, 2, 256, 64)),
    "product": _product(17_000),
    "tall_product": _product(32 * 17_000),  # the host takes longer over a call of the first than the GPU does
    "dgc": _of("dgc", "", (), ()),
    **{name: _of(name, "x", (1 << 16, 1024), (8, 1024)) for name in ("identity", *ROW_KERNELS)},
}

DGC_SPARSITY, DGC_MOMENTUM, DGC_RATE = 0.999, 0.9, 0.1


def dgc_gradient(is_small: bool) -> Array:
    return np.random.default_rng(0).standard_normal(5000 if is_small else 25_000_000, "float32")
