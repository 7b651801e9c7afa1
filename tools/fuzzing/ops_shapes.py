"""Ops that make, rearrange, index, update and sort tensors."""

import math
from typing import Any

import attrs
import hypothesis
import numpy as np

from .cases import DTYPE_CODES, FLOATS, NUMBERS, Array, Case, Draw, draws, fixed


def _resized(x: Array, axis: int, size: int) -> list[int]:
    return [size if each == axis % x.ndim else own for each, own in enumerate(x.shape)]


@draws("fill_constant")
def fill_constant(d: Draw) -> Case:
    value, shape = d.number(-5, 5), d.ints("shape", d.integers(0, 3, d.integer(0, 3)), "ShapeTensor", "ShapeTensorList")
    return d.case("Out", shape, value=value, **d.some(dtype=d.pick(*DTYPE_CODES.values()), str_value=str(value + 1)))


@draws("fill_any_like fill_any fill_constant_batch_size_like")
def fill_like(d: Draw) -> Case:
    x, value, dtype = d.array(1), d.number(-5, 5), d.some(dtype=d.pick(*DTYPE_CODES.values()))
    if d.type != "fill_constant_batch_size_like":
        return d.case(X=x, value=value, **({} if d.type == "fill_any" else dtype))
    axes = d.some(input_dim_idx=d.integer(0, x.ndim - 1), output_dim_idx=d.integer(0, 1))
    return d.case("Out", axes, dtype, Input=x, shape=d.shape(2), value=value)


@draws("range linspace logspace")
def ranges(d: Draw) -> Case:
    dtype = d.pick(*NUMBERS)
    start, stop, step = (d.vector(d.integer(-12, 12) / 4, dtype=dtype) for _ in range(3))
    if d.type == "range":
        return d.case(Start=start, End=stop, Step=step)
    base = {"Base": d.vector(d.pick(2, 3), dtype=dtype)} if d.type == "logspace" else {}
    return d.case("Out", base, Start=start, Stop=stop, Num=d.vector(d.integer(1, 7)), dtype=DTYPE_CODES[dtype])


@draws("eye tril_indices triu_indices")
def patterns(d: Draw) -> Case:
    rows, columns = d.integers(1, 5, 2)
    if d.type == "eye":
        return d.case(num_rows=rows, **d.some(num_columns=columns, dtype=d.pick(2, 3, 5, 6)))
    sizes = {"rows": rows, "cols": columns} if d.type == "tril_indices" else {"row": rows, "col": columns}
    return d.case("out", sizes, **d.some(offset=d.integer(-3, 3), dtype=d.pick(2, 3)))


@draws("reshape reshape2")
def reshape(d: Draw) -> Case:
    x = d.array(1)
    cut = d.integer(0, x.ndim)
    shape = [d.pick(size, 0) for size in x.shape[:cut]] + [math.prod(x.shape[cut:]), 1][: d.integer(1, 2)]
    if d.flag():
        shape[d.integer(0, len(shape) - 1)] = -1
    if d.type == "reshape":
        return d.case(X=x, shape=shape)
    return d.case("Out XShape-", d.ints("shape", shape, "Shape", "ShapeTensor") | {"shape": shape}, X=x)


@draws("flatten flatten2 flatten_contiguous_range squeeze squeeze2 unsqueeze unsqueeze2 transpose transpose2")
def axes(d: Draw) -> Case:
    x = d.values(d.integers(1, 3, d.integer(d.type in ("flatten", "flatten2"), 4)), *NUMBERS)
    options: dict[str, dict[str, Any]] = {
        "flatten": {"axis": d.integer(0, x.ndim)},
        "flatten_contiguous_range": {"start_axis": d.axis(x.ndim), "stop_axis": d.axis(x.ndim)},
        "squeeze": {"axes": d.axes(x.ndim), "X": fixed(x)},
        "unsqueeze": {"axes": [d.axis(x.ndim + 1 + n) for n in range(d.integer(1, 2))]},
        "transpose": {"axis": d.axes(x.ndim, x.ndim)},
    }
    outputs = "Out XShape-" if d.type.endswith(("2", "range")) else "Out"
    return d.case(outputs, {"X": x} | options[d.type.rstrip("2")])


@draws("concat stack broadcast_tensors meshgrid multiplex partial_concat partial_sum")
def joining(d: Draw) -> Case:
    x, count = d.array(2, 2) if d.type.startswith("partial") else d.array(1), d.integer(1, 3)
    axis, alike = d.axis(x.ndim), [d.like(x) for _ in range(count)]
    if d.type == "concat":
        tensor = d.pick({}, {"AxisTensor": d.vector(axis, constant=True)})
        return d.case("Out", tensor, X=[d.like(x, _resized(x, axis, d.integer(0, 3))) for _ in alike], axis=axis)
    return {
        "stack": d.case("Y", X=alike, axis=d.axis(x.ndim + 1)),
        "broadcast_tensors": d.case(f"Out*{count}", X=[d.like(x, d.stretchable(x.shape)) for _ in alike]),
        "meshgrid": d.case(f"Out*{count}", X=[d.like(x, d.shape(0, 1)) for _ in alike]),
        "multiplex": d.case(X=alike, Ids=d.whole(0, count, len(x), 1, dtype="int32")),
    }.get(d.type) or d.case(
        X=alike, **d.some(start_index=d.integer(-x.shape[-1] * (d.type != "partial_sum"), x.shape[-1] - 1), length=1)
    )


@draws("split unstack unbind")
def splitting(d: Draw) -> Case:
    x, parts = d.array(1), d.integers(1, 3, d.integer(1, 3))
    axis = d.axis(x.ndim)
    if d.type != "split":
        hypothesis.assume(x.shape[axis])
        slot = "Y" if d.type == "unstack" else "Out"
        return d.case(f"{slot}*{x.shape[axis]}", {"num": x.shape[axis]} if slot == "Y" else {}, X=x, axis=axis)
    if d.flag():
        return d.case(f"Out*{len(parts)}", X=d.like(x, _resized(x, axis, len(parts) * 2)), axis=axis, num=len(parts))
    sections = d.ints("sections", [*parts[:-1], d.pick(parts[-1], -1)], scalars="SectionsTensorList")
    case = d.case(f"Out*{len(parts)}", sections, X=d.like(x, _resized(x, axis, sum(parts))), axis=axis)
    from_front = attrs.evolve(case, attributes=case.attributes | {"axis": axis % x.ndim})
    return case.unless(axis < 0, "split along a negative axis", lambda: from_front)


@draws("expand_v2 expand_as_v2 expand_as expand tile")
def repeating(d: Draw) -> Case:
    like = d.array(1)
    x, times = d.like(like, d.stretchable(like.shape)), d.integers(1, 3, like.ndim)
    shape = [d.pick(size, -1) if like.ndim - axis <= x.ndim else size for axis, size in enumerate(like.shape)]
    return {
        "expand_v2": d.case(X=x, **d.ints("shape", shape, "Shape", "expand_shapes_tensor")),
        "expand_as_v2": d.case(X=x, target_shape=[*like.shape], **d.some(Y=like)),
        "expand_as": d.case(X=like, target_tensor=np.tile(like, times)),
        "expand": d.case(X=like, **d.ints("expand_times", times, "ExpandTimes", "expand_times_tensor")),
        "tile": d.case(X=d.array(), **d.ints("repeat_times", times, "RepeatTimes", "repeat_times_tensor")),
    }[d.type]


@draws("flip reverse roll repeat_interleave")
def reordering(d: Draw) -> Case:
    x = d.array(1)
    axes = d.axes(x.ndim, d.type != "roll")
    if d.type == "roll":
        return d.case(X=x, axis=axes, shifts=d.integers(-7, 7, len(axes) or 1))
    if d.type == "repeat_interleave":
        repeats = d.pick({"Repeats": d.integer(1, 3)}, {"RepeatsTensor": d.whole(0, 3, x.shape[axes[0]])})
        return d.case("Out", repeats, X=x, dim=axes[0])
    return d.case(X=x, axis=axes)


@draws("pad pad2d pad3d pad_constant_like")
def padding(d: Draw) -> Case:
    value, last = d.number(-2, 2), d.flag()
    if d.type == "pad3d":
        options = d.some(mode=d.pick("constant", "reflect", "replicate", "circular"), value=value)
        amounts = d.ints("paddings", d.integers(0, 2, 6), "Paddings")
        return d.case(
            "Out", options, amounts, X=d.values(d.integers(2, 4, 5), *NUMBERS), data_format=("NCDHW", "NDHWC")[last]
        )
    if d.type == "pad2d":
        options = d.some(
            mode=d.pick("constant", "reflect", "edge"), pad_value=value, data_format=("NCHW", "NHWC")[last]
        )
        return d.case("Out", options, X=d.values(d.integers(3, 4, 4)), paddings=d.integers(0, 2, 4))
    x = d.array(1)
    if d.type == "pad":
        return d.case(X=x, paddings=d.integers(0, 2, 2 * x.ndim), **d.some(pad_value=value))
    return d.case(X=x, Y=d.like(x, [d.integer(1, size) for size in x.shape]), **d.some(pad_value=value))


@draws("crop crop_tensor")
def crop(d: Draw) -> Case:
    x = d.array(1, 4, FLOATS)
    offsets = [d.integer(0, size - 1) for size in x.shape]
    shape = [d.integer(1, size - start) for size, start in zip(x.shape, offsets)]
    if d.type == "crop":
        starts = d.pick({"offsets": offsets}, {"Offsets": d.vector(*offsets)})
        return d.case("Out", starts, d.pick({"shape": shape}, {"Y": d.like(x, shape)}), X=x)
    sizes = d.ints("shape", [d.pick(size, -1) for size in shape], "Shape", "ShapeTensor")
    return d.case("Out", sizes, d.ints("offsets", offsets, "Offsets", "OffsetsTensor"), X=x)


def _bounds(d: Draw, x: Array, steps: str) -> tuple[dict[str, Any], list[int], bool]:
    """The arguments of a slice, the shape that it should have, and whether it lies beyond the end."""
    axes, shape = sorted(axis % x.ndim for axis in d.axes(x.ndim, 1)[:2]), [*x.shape]
    bounds, dropped = [], []
    for axis in axes:
        size, step = x.shape[axis], d.pick(1, 1, 2, 3, -1, -2) if steps else 1
        start, end = (
            d.integer(-size - 2, size + 2),
            d.pick(d.integer(-size - 2, size + 2), 2**31 - 1 if step > 0 else -1),
        )
        if d.integer(0, 3) == 3:
            start, step = d.axis(size), 1
            end = start + 1 or 2**31 - 1
            dropped.append(axis)
        bounds.append((start, end, step))
        first, stop = (max(start, -size), max(end, -size)) if steps == "strides" else (start, end)
        shape[axis] = len(range(size)[first : None if step < 0 and end == -1 else stop : step])
    arguments: dict[str, Any] = {"axes": axes, "decrease_axes" if steps == "steps" else "decrease_axis": dropped}
    for name, values in zip(filter(None, ("starts", "ends", steps)), zip(*bounds)):
        vector = "" if steps == "steps" else f"{name.title()}Tensor"
        arguments |= d.ints(name, values, vector, f"{name.title()}TensorList")
    is_beyond = any(min(start, end) >= x.shape[axis] for axis, (start, end, _) in zip(axes, bounds))
    return arguments, [size for axis, size in enumerate(shape) if axis not in dropped], is_beyond


@draws("slice strided_slice")
def slicing(d: Draw) -> Case:
    x = d.array(1)
    arguments, shape, is_beyond = _bounds(d, x, "strides" if d.type == "strided_slice" else "")
    is_dynamic = any("Tensor" in name for name in arguments)
    case = d.case("Out", arguments, Input=x, infer_flags=[-1 if is_dynamic else 1] * len(arguments["axes"]))
    is_stray = is_beyond and d.type == "strided_slice" and 0 in shape
    return case.unless(is_stray, "a strided slice beyond the end", lambda: {"Out.0": np.zeros(shape, x.dtype)})


@draws("set_value")
def set_value(d: Draw) -> Case:
    x = d.array(1, 4, [*DTYPE_CODES])
    arguments, shape, _ = _bounds(d, x, "steps")
    value = d.like(x, d.stretchable([max(size, 1) for size in shape]) or [1])
    given = d.pick({"ValueTensor": value}, {"values": value.ravel().tolist(), "shape": [*value.shape]})
    return d.case("Out", arguments, given, Input=x, dtype=DTYPE_CODES[x.dtype.name])


@draws("gather index_select index_add scatter")
def by_vector(d: Draw) -> Case:
    x = d.array(1)
    axis, count = 0 if d.type == "scatter" else d.axis(x.ndim), d.integer(1, 5)
    index, updates = d.whole(0, x.shape[axis], count), d.like(x, _resized(x, axis, count))
    return {
        "gather": d.case(X=x, Index=d.pick(index, index[:, None], index[0]), axis=axis % x.ndim),
        "index_select": d.case(X=x, Index=index, dim=axis),
        "index_add": d.case(X=x, Index=index, AddValue=updates, axis=axis),
        "scatter": d.case(X=x, Ids=d.pick(index, index[:, None]), Updates=updates, **d.some(overwrite=d.flag())),
    }[d.type]


@draws("gather_nd scatter_nd_add index_put")
def by_coordinates(d: Draw) -> Case:
    x, batch = d.array(1), d.shape(1, 2)
    depth, dtype = d.integer(1, x.ndim), d.pick("int64", "int32")
    parts = [d.whole(-size * (d.type == "index_put"), size, *batch, dtype=dtype) for size in x.shape[:depth]]
    index, updates = fixed(np.stack(parts, -1)), d.like(x, [*batch, *x.shape[depth:]])
    if d.type == "index_put":
        return d.case("out", x=x, indices=parts, value=updates, **d.some(accumulate=d.flag()))
    return d.case(X=x, Index=index) if d.type == "gather_nd" else d.case(X=x, Index=index, Updates=updates)


@draws("take_along_axis put_along_axis index_sample")
def along_axis(d: Draw) -> Case:
    x = d.array(2, 2) if d.type == "index_sample" else d.array(1)
    axis = 1 if d.type == "index_sample" else d.integer(0, x.ndim - 1)
    index = d.whole(0, x.shape[axis], *_resized(x, axis, d.integer(1, 4)))
    if d.type != "put_along_axis":
        return (
            d.case(X=x, Index=index) if d.type == "index_sample" else d.case("Result", Input=x, Index=index, Axis=axis)
        )
    options = d.some(Reduce=d.pick("assign", "add", "mul", "mean", "amax", "amin"), Include_self=d.flag())
    return d.case("Result", options, Input=x, Index=index, Value=d.like(x, index.shape), Axis=axis)


@draws("lookup_table lookup_table_v2 one_hot one_hot_v2 shard_index")
def by_id(d: Draw) -> Case:
    count = d.integer(1, 7)
    ids = d.whole(0, count, *d.shape(1, 2), *([] if d.type.endswith("v2") else [1]), dtype="int64")
    if d.type == "shard_index":
        return d.case(X=ids, index_num=count, nshards=3, shard_id=d.integer(0, 2), **d.some(ignore_value=-5))
    if d.type.startswith("one_hot"):
        return d.case(X=ids, depth=count, **d.some(depth_tensor=d.vector(count)))
    return d.case(Ids=ids, W=d.values([count, d.integer(1, 4)]), **d.some(padding_idx=d.integer(-1, count - 1)))


@draws("where_index masked_select")
def by_condition(d: Draw) -> Case:
    x = d.array(1, 4, [*DTYPE_CODES])
    return d.case(Condition=x) if d.type == "where_index" else d.case("Y", X=x, Mask=d.values(x.shape, "bool"))


@draws("segment_pool graph_send_recv")
def pooling_rows(d: Draw) -> Case:
    x, pooling = d.array(1, 3), d.pick("SUM", "MEAN", "MAX", "MIN")
    sources, targets = d.whole(0, len(x), 2, len(x))
    if d.type == "segment_pool":
        return d.case("Out SummedIds-", X=x, SegmentIds=np.sort(targets), pooltype=pooling)
    options = d.some(reduce_op=pooling, out_size=[d.pick(0, 6)])
    return d.case("Out Dst_count-", options, X=x, Src_index=sources, Dst_index=targets)


@draws("top_k top_k_v2 argsort kthvalue mode")
def sorting(d: Draw) -> Case:
    x = d.array(1, 3) if d.flag() else d.values([2, d.integer(17, 200)], *NUMBERS)
    axis = -1 if d.type == "top_k" else d.axis(x.ndim)
    k = min(d.pick(1, 2, d.integer(1, 200)), x.shape[axis])
    options: Any = {
        "top_k": {"k": k, **d.some(K=d.vector(k))},
        "top_k_v2": {"k": k, "axis": axis, **d.some(K=d.vector(k), largest=d.flag(), sorted=d.flag())},
        "argsort": {"axis": axis, **d.some(descending=d.flag())},
        "kthvalue": {"k": k, "axis": axis, **d.some(keepdim=d.flag())},
        "mode": {"axis": axis, **d.some(keepdim=d.flag())},
    }[d.type]
    is_tied = (np.diff(np.sort(x, axis), axis=axis) == 0).any()
    is_reordered = d.type == "top_k" or (d.type == "top_k_v2" and k == 1 and options.get("largest", True))

    def in_irtools_order() -> dict[str, Array] | Case:
        if k == 1 and ("K" not in options or options["K"].is_constant):
            return {"Indices.0": x.argmax(axis, keepdims=True)}
        return attrs.evolve(d.case("Out Indices", options, X=x), type="top_k_v2")

    return d.case("Out Indices", options, X=x).unless(is_tied and is_reordered, "ties in top_k", in_irtools_order)


@draws("nanmedian")
def nanmedian(d: Draw) -> Case:
    x = d.array(1, 4, FLOATS)
    x[d.unit(*x.shape) < 0.2] = math.nan
    return d.case("Out MedianIndex-", X=x, **d.some(axis=d.axes(x.ndim), keepdim=d.flag()))


@draws("searchsorted")
def searchsorted(d: Draw) -> Case:
    x = np.sort(d.array(1, 3))
    values = d.like(x, d.shape(1) if x.ndim == 1 else _resized(x, -1, 3))
    return d.case(SortedSequence=x, Values=values, **d.some(out_int32=d.flag(), right=d.flag()))


@draws("unique unique_with_counts unique_consecutive")
def unique(d: Draw) -> Case:
    x, dtype = d.whole(0, 3, *d.shape(1, 3), dtype=d.pick(*NUMBERS)), d.pick(2, 3)
    options = {"return_inverse": True, "return_counts": True, "axis": d.pick([], [d.integer(0, x.ndim - 1)])}
    if d.type == "unique_consecutive":
        return d.case("Out Index Counts", options, X=x, dtype=dtype)
    if d.type == "unique" and d.flag():
        return d.case("Out Indices Index Counts", options, X=x, dtype=dtype, return_index=True, is_sorted=True)
    return d.case("Out Index" if d.type == "unique" else "Out Index Count", X=x.ravel(), dtype=dtype)


@draws("bincount histogram accuracy")
def counting(d: Draw) -> Case:
    ids = d.whole(0, 5, d.integer(1, 9))
    if d.type == "bincount":
        return d.case(X=ids, **d.some(Weights=d.values(ids.shape, *NUMBERS), minlength=d.integer(0, 7)))
    if d.type == "histogram":
        return d.case(X=d.array(1), bins=d.integer(1, 9), **d.some(min=d.integer(-3, 0), max=d.integer(0, 3)))
    best = d.whole(0, 5, len(ids), 2, dtype="int64")
    return d.case("Accuracy Correct Total", Out=d.real(*best.shape), Indices=best, Label=ids.astype("int64")[:, None])


@draws("transfer_layout")
def transfer_layout(d: Draw) -> Case:
    """Only from NCHW. Paddle goes by the layout that a tensor is marked with, and marks every input so."""
    return d.case(X=d.real(*d.shape(4, 4)), src_layout=2, dst_layout=1)
