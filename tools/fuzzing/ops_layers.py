"""Convolution, pooling, normalisation, resampling and linear algebra."""

import math
from typing import Any

import numpy as np

from .cases import FLOATS, Array, Case, Draw, Tensor, draws, fixed


def _image(d: Draw, channels: int, extents: list[int], dtype: str = "") -> tuple[Array, str]:
    """An image or a volume, and its layout."""
    x, letters = d.real(d.integer(1, 2), channels, *extents, dtype=dtype or d.pick(*FLOATS)), "DHW"[-len(extents) :]
    return (np.moveaxis(x, 1, -1), f"N{letters}C") if d.flag() else (x, f"NC{letters}")


def _window(d: Draw, axes: int, most_padding: int) -> dict[str, Any]:
    paddings = d.integers(0, most_padding, axes * d.integer(1, 2))
    algorithm = d.pick("EXPLICIT", "EXPLICIT", "SAME", "VALID")
    return {"strides": d.integers(1, 3, axes), **d.some(paddings=paddings, padding_algorithm=algorithm)}


@draws("conv2d conv3d depthwise_conv2d conv2d_transpose conv3d_transpose depthwise_conv2d_transpose")
def convolution(d: Draw) -> Case:
    axes, groups = 3 if "3d" in d.type else 2, d.integer(1, 3)
    inputs, outputs = 1 if "depthwise" in d.type else d.integer(1, 3), d.integer(1, 3)
    x, layout = _image(d, groups * inputs, d.integers(5, 8, axes))
    options = _window(d, axes, 2) | d.some(dilations=d.integers(1, 2, axes))
    channels = (groups * outputs, inputs)
    if "transpose" in d.type:
        channels, layout = (groups * inputs, outputs), "NHWC" if layout.endswith("C") else "NCHW"
        options |= d.some(output_padding=[d.integer(0, stride - 1) for stride in options["strides"]])
    weight = fixed(d.real(*channels, *d.integers(1, 3, axes), dtype=x.dtype.name))
    return d.case("Output", options, Input=x, Filter=weight, groups=groups, data_format=layout)


@draws("pool2d pool3d max_pool2d_with_index max_pool3d_with_index")
def pooling(d: Draw) -> Case:
    axes = 3 if "3d" in d.type else 2
    x, layout = _image(d, d.integer(1, 3), d.integers(2, 8, axes))
    options = {"ksize": d.integers(1, 4, axes), **d.pick({}, {}, {"adaptive": True}, {"global_pooling": True})}
    if d.type.startswith("max"):
        paddings = [d.integer(0, size // 2) for size in options["ksize"]]
        x = d.like(x, [2, 2, *d.integers(4, 8, axes)])
        return d.case("Out Mask", options, X=x, strides=d.integers(1, 3, axes), paddings=paddings)
    options |= _window(d, axes, 1) | d.some(ceil_mode=d.flag(), exclusive=d.flag())
    return d.case("Out", options, X=x, pooling_type=d.pick("max", "avg"), data_format=layout)


@draws("unpool unpool3d spp")
def other_pooling(d: Draw) -> Case:
    axes = 3 if "3d" in d.type else 2
    x = d.values(d.integers(1, 4, axes + 2))
    if d.type == "spp":
        x = d.values([1, 2, *d.integers(4, 9, 2)])
        return d.case(X=fixed(x), pyramid_height=d.integer(1, 3), pooling_type=d.pick("max", "avg"))
    size = [2 * extent + d.integer(0, 1) for extent in x.shape[2:]]
    options = {"ksize": [2] * axes, "strides": [2] * axes, "output_size": size}
    places = d.whole(0, math.prod(size), *x.shape, dtype="int32")
    return d.case("Out", options, {"unpooling_type": "max"} if axes == 2 else {}, X=x, Indices=places)


@draws("batch_norm group_norm instance_norm affine_channel lrn")
def per_channel(d: Draw) -> Case:
    groups = d.integer(1, 3)
    channels = groups * d.integer(1, 3)
    x, layout = _image(d, channels, d.integers(2, 5, 2), "float32")
    scale = np.round(d.real(channels) * 8) / 8  # the backward op of group_norm divides by it, so none is tiny
    affine, epsilon = {"Scale": scale, "Bias": d.real(channels)}, d.some(epsilon=d.number(1e-5, 1e-3))
    statistics = {"Mean": d.real(channels), "Variance": d.unit(channels), "is_test": True}
    response = d.some(n=d.pick(1, 3, 5), k=d.number(1, 2), alpha=d.number(0, 1), beta=d.number(0, 2))
    saved = "Y SavedMean- SavedVariance-"
    return {
        "batch_norm": d.case(
            f"{saved} MeanOut=Mean- VarianceOut=Variance-", affine, epsilon, statistics, X=x, data_layout=layout
        ),
        "group_norm": d.case("Y Mean- Variance-", affine, epsilon, X=x, groups=groups, data_layout=layout),
        "instance_norm": d.case(saved, d.some(**affine), epsilon, X=d.real(2, channels, *d.integers(2, 4, 2))),
        "affine_channel": d.case("Out", affine, X=x, data_layout=layout),
        "lrn": d.case("Out MidOut", response, X=x, data_format=layout),
    }[d.type]


@draws("layer_norm norm renorm spectral_norm dropout add_position_encoding")
def rescaling(d: Draw) -> Case:
    x = d.real(*d.integers(3, 5, d.integer(2, 4)))
    axis, dim = d.integer(1, x.ndim - 1), d.integer(0, 1)
    affine = d.some(Scale=d.real(math.prod(x.shape[axis:])), Bias=d.real(math.prod(x.shape[axis:])), epsilon=1e-3)
    vectors = {"U": d.unit(x.shape[dim]), "V": d.unit(x.size // x.shape[dim]), "power_iters": d.integer(1, 3)}
    dropping = d.some(dropout_prob=d.number(0, 1), dropout_implementation="upscale_in_train")
    return {
        "layer_norm": d.case("Y Mean- Variance-", affine, X=x, begin_norm_axis=axis),
        "norm": d.case("Out Norm-", X=x, axis=d.axis(x.ndim), **d.some(epsilon=0.1)),
        "renorm": d.case(X=x, p=d.number(1, 3), axis=axis, max_norm=d.number(1, 9)),
        "spectral_norm": d.case("Out", vectors, Weight=x, dim=dim),
        "dropout": d.case("Out Mask-", dropping, X=x, is_test=True),
        "add_position_encoding": d.case(X=d.real(2, x.shape[0], 2 * axis), **d.some(alpha=0.5, beta=d.number(0, 2))),
    }[d.type]


_METHODS = {"nearest": 2, "linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}


@draws(" ".join(f"{method}_interp{version}" for method in _METHODS for version in ("", "_v2")))
def interpolation(d: Draw) -> Case:
    method = d.type.partition("_")[0]
    axes = _METHODS[method]
    x, layout = _image(d, d.integer(1, 2), d.integers(1, 7, axes), "float32")
    size, scales = d.integers(1, 9, axes), [d.pick(2.0, 0.5, 1.0, 1.5, 3.0, 0.7, 1.3) for _ in range(axes)]
    scale = {"scale": scales if d.type.endswith("v2") else scales[0]}
    target = d.pick(
        {f"out_{axis}": each for axis, each in zip("dhw"[-axes:], size)},
        scale,
        {"OutSize": d.vector(*size)} | d.pick({}, scale),
        {"SizeTensor": [d.vector(each) for each in size]},
        {"Scale": d.vector(*scales[: axes if d.type.endswith("v2") else 1], dtype="float32")},
    )
    options = d.some(align_corners=d.flag(), align_mode=d.integer(0, 1))
    if "OutSize" in target and "scale" in target:  # with a smaller scale, Paddle reads beyond the input
        extents = x.shape[1:-1] if layout.endswith("C") else x.shape[2:]
        least = [max(factor, each / extent) for factor, each, extent in zip(scales, size, extents)]
        target["scale"] = least if d.type.endswith("v2") else max(least)
    return d.case(
        "Out", target, options, X=x, interp_method=method, data_layout="NHWC" if layout[-1] == "C" else "NCHW"
    )


def _grid(theta: Array, extents: tuple[int, ...], align_corners: bool = True) -> dict[str, Array]:
    lines = [np.linspace(-1, 1, n) * (1 if align_corners else (n - 1) / n) for n in extents]
    points = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(extents)], -1)
    return {"Output.0": np.einsum("...j,nij->n...i", points, theta).astype(theta.dtype)}


@draws("grid_sampler affine_grid")
def sampling(d: Draw) -> Case:
    axes, options = d.integer(2, 3), d.some(align_corners=d.flag())
    x = d.values([d.pick(2, 3, 4, 5, 1) for _ in range(axes + 2)])
    if d.type == "affine_grid":
        shape = d.pick({"output_shape": [*x.shape]}, {"OutputShape": d.vector(*x.shape)})
        theta = d.like(x, [len(x), axes, axes + 1])
        case = d.case("Output", options, shape, Theta=theta)
        return case.unless(1 in x.shape[2:], "a grid one pixel across", lambda: _grid(theta, x.shape[2:], **options))
    options |= d.some(mode=d.pick("bilinear", "nearest"), padding_mode=d.pick("zeros", "border", "reflection"))
    return d.case("Output", options, X=x, Grid=d.like(x, [len(x), *d.integers(1, 3, axes), axes]) / 2)


@draws("pixel_shuffle pixel_unshuffle channel_shuffle shuffle_channel space_to_depth maxout temporal_shift")
def regrouping(d: Draw) -> Case:
    n = d.integer(1, 3)
    x, layout = _image(d, n * n * d.integer(1, 2), [n * size for size in d.integers(1, 2, 2)])
    first = np.moveaxis(x, -1, 1) if layout == "NHWC" else x
    clips = np.concatenate([x * frame for frame in range(1, n + 1)])
    return {
        "pixel_shuffle": d.case(X=x, upscale_factor=n, data_format=layout),
        "pixel_unshuffle": d.case(X=x, downscale_factor=n, data_format=layout),
        "channel_shuffle": d.case(X=x, groups=n, data_format=layout),
        "shuffle_channel": d.case(X=first.astype("float32"), group=n),
        "space_to_depth": d.case(X=first, blocksize=n),
        "maxout": d.case(X=x, groups=n, axis=1 if layout == "NCHW" else d.pick(3, -1)),
        "temporal_shift": d.case(X=clips, seg_num=n, data_format=layout, **d.some(shift_ratio=d.number(0.05, 0.45))),
    }[d.type]


@draws("unfold fold frame overlap_add")
def patches(d: Draw) -> Case:
    size, window, strides, dilations = d.integers(5, 8, 2), *(d.integers(1, most, 2) for most in (3, 3, 2))
    paddings = d.integers(0, 2, 4) if d.type == "unfold" else d.integers(0, 2, 2) * 2
    geometry = {"kernel_sizes": window, "strides": strides, "dilations": dilations, "paddings": paddings}
    counts = [
        (n + 2 * p - g * (k - 1) - 1) // s + 1 for n, p, g, k, s in zip(size, paddings, dilations, window, strides)
    ]
    hops = {"hop_length": strides[0], "axis": d.pick(0, -1)}
    return {
        "unfold": d.case("Y", geometry, X=d.values([2, 2, *size])),
        "fold": d.case("Y", geometry, X=d.values([2, 2 * math.prod(window), math.prod(counts)]), output_sizes=size),
        "frame": d.case("Out", hops, X=d.array(1, 3), frame_length=window[0]),
        "overlap_add": d.case("Out", hops, X=d.array(2, 4)),
    }[d.type]


@draws("matmul matmul_v2")
def matmul(d: Draw) -> Case:
    batch, (m, k, n), flips = d.shape(0, 2), d.integers(1, 4, 3), (d.flag(), d.flag())
    shapes = [
        d.pick([*d.stretchable(batch), *matrix[:: -1 if flip else 1]], [*batch, *matrix[:: -1 if flip else 1]], [k])
        for matrix, flip in zip(([m, k], [k, n]), flips)
    ]
    x = d.values(shapes[0])
    if d.type == "matmul_v2":
        return d.case(X=x, Y=d.like(x, shapes[1]), trans_x=flips[0], trans_y=flips[1])
    # The rank of the result depends on the length of a vector that is transposed, so that must be known.
    left, right = (
        Tensor(each, is_fixed=flip and each.ndim == 1) for each, flip in zip((x, d.like(x, shapes[1])), flips)
    )
    return d.case(X=left, Y=right, transpose_X=flips[0], transpose_Y=flips[1], **d.some(alpha=0.5))


@draws("mul fc bmm mv dot addmm multi_dot bilinear_tensor_product fsp kron cross")
def products(d: Draw) -> Case:
    (b, m, k, n), dtype = d.integers(1, 4, 4), d.pick(*FLOATS)

    def real(*shape: int) -> Array:
        return d.real(*shape, dtype=dtype)

    rows, x = d.integer(1, 2), real(b, m, k)
    inner = math.prod(x.shape[rows:])
    return {
        "mul": d.case(X=x, Y=real(inner, *d.shape(1, 2)), x_num_col_dims=rows),
        "fc": d.case(Input=x, W=real(inner, n), in_num_col_dims=rows, **d.some(Bias=real(n), activation_type="relu")),
        "bmm": d.case(X=x, Y=real(b, k, n)),
        "mv": d.case(X=x[0], Vec=real(k)),
        "dot": d.case(X=x[0], Y=real(m, k)) if rows == 1 else d.case(X=real(k), Y=real(k)),
        "addmm": d.case(Input=real(*d.stretchable([m, n]) or [1]), X=x[0], Y=real(k, n), **d.some(Alpha=2.0, Beta=0.5)),
        "multi_dot": d.case(X=[d.pick(real(m), real(b, m)), x[0], d.pick(real(k), real(k, n))]),
        "bilinear_tensor_product": d.case(X=real(n, m), Y=real(n, k), Weight=x, **d.some(Bias=real(1, b))),
        "fsp": d.case(X=real(b, 2, m, k), Y=real(b, n, m, k)),
        "kron": d.case(X=x, Y=real(*d.shape(0, 4))),
        "cross": d.case(X=real(m, 3, k), Y=real(m, 3, k), **d.some(dim=d.pick(1, -2))),
    }[d.type]


@draws("einsum")
def einsum(d: Draw) -> Case:
    size, dtype = dict(zip("ijklm", d.integers(1, 4, 5))), d.pick(*FLOATS)
    terms = ["".join(d.pick(*size) for _ in range(d.integer(1, 3))) for _ in range(d.integer(1, 2))]
    kept = "".join(label for label in d.rng.permutation(sorted(set("".join(terms)))) if d.flag())
    dots, batch = d.pick(("", []), ("...", d.shape(1, 2)))
    operands = [d.real(*batch, *(size[label] for label in term), dtype=dtype) for term in terms]
    equation = f"{','.join(dots + term for term in terms)}->{dots}{kept}"
    return d.case(f"Out InnerCache*{len(terms)}- XShape*{len(terms)}-", Operands=operands, equation=equation)


@draws("tril_triu diag diag_v2 diag_embed diagonal trace fill_diagonal fill_diagonal_tensor")
def diagonals(d: Draw) -> Case:
    x, offset = d.array(2), d.integer(-3, 3)
    first, second, *_ = d.axes(x.ndim, 2)
    line = d.like(x, x.diagonal(offset, first, second).shape)
    return {
        "tril_triu": d.case(X=x, diagonal=offset, lower=d.flag()),
        "diag": d.case(Diagonal=d.array(1, 1)),
        "diag_v2": d.case(X=d.array(1, 2), **d.some(offset=offset, padding_value=1.5)),
        "diag_embed": d.case(Input=d.like(x, x.shape[1:]), offset=offset, dim1=first, dim2=second),
        "fill_diagonal": d.case(X=d.array(2, 2), **d.some(value=2.5, offset=offset, wrap=d.flag())),
        "fill_diagonal_tensor": d.case(X=x, Y=line, offset=offset, dim1=first % x.ndim, dim2=second % x.ndim),
    }.get(d.type) or d.case(Input=x, offset=offset, axis1=first, axis2=second)


@draws("inverse determinant slogdeterminant cholesky solve triangular_solve matrix_power")
def solvers(d: Draw) -> Case:
    batch, n, dtype = d.shape(0, 2), d.integer(1, 4), d.pick(*FLOATS)
    x = (d.real(*batch, n, n) * 0.2 + np.eye(n) * d.pick(1.5, -1.5)).astype(dtype)
    y = d.real(*d.stretchable(batch), n, d.integer(1, 3), dtype=dtype)
    return {
        "inverse": d.case("Output", Input=x),
        "cholesky": d.case(X=x @ x.swapaxes(-1, -2), **d.some(upper=d.flag())),
        "solve": d.case(X=fixed(x), Y=fixed(y)),
        "triangular_solve": d.case(X=x, Y=y, **d.some(upper=d.flag(), transpose=d.flag(), unitriangular=d.flag())),
        "matrix_power": d.case(X=x, n=d.integer(-3, 4)),
    }.get(d.type) or d.case(Input=x)
