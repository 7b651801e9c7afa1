"""Pointwise ops, reductions and losses."""

import math
from typing import Any

import numpy as np

from .cases import DTYPE_CODES, FLOATS, NUMBERS, Array, Case, Draw, draws

# The attributes of each activation, and the range that they are drawn from.
_PARAMETERS: dict[str, dict[str, tuple[float, float]]] = {
    "leaky_relu": {"alpha": (-1, 2)}, "elu": {"alpha": (-1, 2)}, "celu": {"alpha": (0.2, 2)},
    "selu": {"scale": (1.1, 2), "alpha": (0, 2)}, "softplus": {"beta": (0.5, 3), "threshold": (0, 5)},
    "mish": {"threshold": (0.5, 5)}, "hard_sigmoid": {"slope": (0.1, 1), "offset": (0, 1)},
    "brelu": {"t_min": (-2, 0), "t_max": (0.5, 3)}, "hard_shrink": {"threshold": (0, 2)},
    "softshrink": {"lambda": (0, 2)}, "stanh": {"scale_a": (0, 2), "scale_b": (0, 2)},
    "thresholded_relu": {"threshold": (-2, 2)}, "soft_relu": {"threshold": (0, 4)}, "logit": {"eps": (0, 0.4)},
}  # fmt: skip


def _with_specials(d: Draw, x: Array) -> Array:
    if x.dtype.kind != "f" or d.flag():
        return x
    specials = d.rng.choice([math.inf, -math.inf, math.nan, 0], x.shape)
    return np.where(d.unit(*x.shape) < 0.3, specials, x).astype(x.dtype)


@draws(
    """abs sqrt rsqrt square reciprocal sign erf erfinv exp expm1 log log1p log2 log10 sin cos tan asin acos atan sinh
    cosh tanh asinh acosh atanh floor ceil round trunc assign relu relu6 sigmoid logsigmoid silu swish hard_swish
    softsign tanh_shrink lgamma digamma gelu share_data """
    + " ".join(_PARAMETERS)
)
def unary(d: Draw) -> Case:
    options: dict[str, Any] = {name: d.number(*ends) for name, ends in _PARAMETERS.get(d.type, {}).items()}
    options |= {"approximate": d.flag()} if d.type == "gelu" else {}
    return d.case(X=d.array(dtypes=(*FLOATS, *FLOATS, "int64", "int32")), **d.some(**options))


@draws("isnan_v2 isinf_v2 isfinite_v2 isnan isinf isfinite")
def checks(d: Draw) -> Case:
    return d.case(X=_with_specials(d, d.array()))


@draws("rrelu")
def rrelu(d: Draw) -> Case:
    return d.case("Out Noise-", X=d.array(), is_test=True, **d.some(lower=d.number(0, 0.3), upper=d.number(0.4, 1)))


@draws("prelu")
def prelu(d: Draw) -> Case:
    x, mode, layout = d.array(2, 5, FLOATS), d.pick("all", "channel", "element"), d.pick("NCHW", "NHWC")
    shape = {"all": [1], "channel": [x.shape[1 if layout == "NCHW" else -1]], "element": [1, *x.shape[1:]]}[mode]
    return d.case(X=x, Alpha=d.like(x, shape), mode=mode, data_format=layout)


@draws(
    " ".join(f"elementwise_{name}" for name in "add sub mul div max min mod floordiv pow fmax fmin heaviside".split())
    + " equal not_equal less_than less_equal greater_than greater_equal"
)
def binary(d: Draw) -> Case:
    x, options = d.array(), {}
    has_axis = d.type.startswith("elementwise") and not d.type.endswith("heaviside")
    if x.ndim and has_axis and d.flag():
        options["axis"] = first = d.integer(0, x.ndim - 1)
        y = d.like(x, x.shape[first : d.integer(first + 1, x.ndim)])
    else:
        y = d.like(x, d.stretchable(x.shape))
    x, y = (y, x) if d.flag() else (x, y)
    if d.type.endswith(("div", "mod")):
        y = np.where(y == 0, np.ones_like(y), y)
    elif d.type.endswith("pow"):
        y = np.abs(y) if y.dtype.kind == "i" else y
    elif d.type.endswith(("fmax", "fmin", "equal", "than")):
        x, y = _with_specials(d, x), _with_specials(d, y)
    is_swapped = d.type.endswith("heaviside") and x.ndim < y.ndim
    case = d.case("Out", options, X=x, Y=y)
    return case.unless(
        is_swapped, "heaviside swaps its operands", lambda: {"Out.0": np.heaviside(x, y).astype(x.dtype)}
    )


@draws("logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor bitwise_not")
def logic(d: Draw) -> Case:
    x = d.array(dtypes=("bool", "int32", "int64", "int8", "float32"))
    return d.case(X=x) if d.type.endswith("not") else d.case(X=x, Y=d.like(x, d.stretchable(x.shape)))


@draws("atan2 minus equal_all sum where lerp")
def same_shapes(d: Draw) -> Case:
    x = d.array(dtypes=NUMBERS if d.type != "minus" else ["float32"])
    y = d.pick(d.like(x), x)
    total = d.case(X=[x, y, x][: d.integer(1, 3)])
    return {
        "atan2": d.case(X1=x, X2=y),
        "sum": total.unless(not x.size, "a sum of empty tensors", lambda: {"Out.0": x}),
        "where": d.case(X=x, Y=y, Condition=d.values(x.shape, "bool")),
        "lerp": d.case(X=x, Y=y, Weight=d.like(x, d.stretchable(x.shape))),
    }.get(d.type) or d.case(X=x, Y=y)


@draws("isclose allclose")
def closeness(d: Draw) -> Case:
    x = _with_specials(d, d.array(dtypes=FLOATS))
    y = (x + d.real(*x.shape) * 0.01).astype(x.dtype)
    return d.case(Input=x, Other=y, **d.some(rtol=d.pick("0.01", "0.1"), atol="0.003", equal_nan=d.flag()))


@draws("scale")
def scale(d: Draw) -> Case:
    tensor = {"ScaleTensor": d.vector(d.number(-3, 3), dtype="float32")} if d.flag() else {}
    options = d.some(scale=d.number(-3, 3), bias=d.number(-3, 3), bias_after_scale=d.flag())
    return d.case("Out", tensor, options, X=d.array())


@draws("increment")
def increment(d: Draw) -> Case:
    return d.case(X=d.values([1], *NUMBERS), **d.some(step=d.number(-3, 3)))


@draws("pow")
def power(d: Draw) -> Case:
    x = d.array()
    factor = d.pick(2.0, 3.0, 0.0, 0.5, 1.5, *([-1.0, -0.5] if x.dtype.kind == "f" else []))
    return d.case("Out", d.pick({}, {"FactorTensor": d.vector(factor, dtype="float32")}), X=x, factor=factor)


@draws("clip")
def clip(d: Draw) -> Case:
    tensors = d.some(Min=d.vector(d.number(-3, 0), dtype="float32"), Max=d.vector(d.number(0, 3), dtype="float32"))
    return d.case("Out", d.pick({}, tensors), X=d.array(), min=d.number(-3, 0), max=d.number(0, 3))


@draws("cast transfer_dtype")
def cast(d: Draw) -> Case:
    x = d.array(dtypes=[*DTYPE_CODES])
    return d.case(X=x, in_dtype=DTYPE_CODES[x.dtype.name], out_dtype=d.pick(*DTYPE_CODES.values(), 1, 4, 21))


@draws("softmax log_softmax")
def softmax(d: Draw) -> Case:
    x = d.array(dtypes=FLOATS)
    return d.case(X=x * d.pick(1, 30), **d.some(axis=d.axis(x.ndim)))


@draws(" ".join(f"reduce_{name}" for name in "sum mean prod max min amax amin any all".split()) + " frobenius_norm")
def reduction(d: Draw) -> Case:
    x = d.array(dtypes=["bool"] if d.type.endswith(("any", "all")) else NUMBERS if "mean" in d.type else [*DTYPE_CODES])
    x = np.sign(x) + (x == 0).astype(x.dtype) if d.type == "reduce_prod" and x.dtype.kind == "i" else x
    axes, options = d.axes(x.ndim), d.some(keep_dim=d.flag(), reduce_all=d.flag())
    is_overruled = d.type.endswith(("amax", "amin")) and options.get("reduce_all") and 0 < len(axes) < x.ndim
    case = d.case(X=x, dim=axes, **options)
    return case.unless(is_overruled, "reduce_all with some axes", lambda: d.case(X=x, dim=[], **options))


@draws("logsumexp")
def logsumexp(d: Draw) -> Case:
    x = d.array(dtypes=FLOATS)
    return d.case(X=x, **d.some(axis=d.axes(x.ndim, 1) or [0], keepdim=d.flag(), reduce_all=d.flag()))


@draws("mean l1_norm shape size is_empty fill_zeros_like fill_zeros_like2")
def whole_tensor(d: Draw) -> Case:
    return d.case("Out", {"Input" if d.type in ("shape", "size") else "X": d.array()})


@draws("p_norm dist")
def norms(d: Draw) -> Case:
    x, order = d.array(1, 4, FLOATS), d.pick(2.0, 1.0, 0.0, 2.5, math.inf, -math.inf)
    if d.type == "dist":
        return d.case(X=x, Y=d.like(x, d.stretchable(x.shape)), **d.some(p=order))
    return d.case(X=x, **d.some(porder=order, axis=d.axis(x.ndim), keepdim=d.flag(), asvector=d.flag()))


@draws("arg_max arg_min")
def arg_extreme(d: Draw) -> Case:
    x = d.array()
    return d.case(X=x, axis=d.axis(x.ndim), **d.some(keepdims=d.flag(), flatten=d.flag(), dtype=d.pick(2, 3, -1)))


@draws("cumsum logcumsumexp cumprod cummax cummin")
def scan(d: Draw) -> Case:
    x = d.array()
    if d.type == "cumprod":
        return d.case(X=x, dim=d.axis(x.ndim))
    if d.type.startswith("cumm"):
        return d.case("out indices", x=_with_specials(d, x), **d.some(axis=d.axis(x.ndim), dtype=d.pick(2, 3)))
    axis = d.pick({"flatten": True}, {"axis": d.axis(x.ndim)})
    options = d.some(exclusive=d.flag(), reverse=d.flag())

    def empty_sum() -> dict[str, Array]:
        lowest = np.finfo(x.dtype).min if d.type == "logcumsumexp" and x.dtype.kind == "f" else 0
        return {"Out.0": np.full([1] if "flatten" in axis else x.shape, lowest, x.dtype)}

    is_lone = x.size == 1 and options.get("exclusive")
    return d.case("Out", axis, options, X=x).unless(is_lone, "an exclusive scan of one element", empty_sum)


@draws(
    """huber_loss sigmoid_cross_entropy_with_logits bce_loss kldiv_loss label_smooth identity_loss smooth_l1_loss
    squared_l2_distance cos_sim bpr_loss"""
)
def losses(d: Draw) -> Case:
    x = d.values(d.integers(2, 5, 2))
    y, p, q = d.like(x), d.unit(*x.shape, dtype=x.dtype.name), d.unit(*x.shape, dtype=x.dtype.name)
    weights = d.some(pos_weight=q, normalize=d.flag(), ignore_index=d.pick(-100, 0, 1))
    return {
        "huber_loss": d.case("Out Residual", X=x, Y=y, delta=d.number(0, 3)),
        "sigmoid_cross_entropy_with_logits": d.case(X=x, Label=d.pick(p, p.round()), **weights),
        "bce_loss": d.case(X=d.pick(p, p.round()), Label=q),
        "kldiv_loss": d.case("Loss", X=x, Target=y, **d.some(reduction=d.pick("none", "sum", "mean", "batchmean"))),
        "label_smooth": d.case(X=p, **d.some(PriorDist=q[:1], epsilon=d.number(0, 1))),
        "identity_loss": d.case(X=x, **d.some(reduction=d.integer(0, 2))),
        "smooth_l1_loss": d.case("Diff Out", X=x, Y=y, **d.some(InsideWeight=p, OutsideWeight=q, sigma=d.number(1, 3))),
        "squared_l2_distance": d.case("sub_result Out", X=x, Y=d.pick(y, y[:1])),
        "cos_sim": d.case("Out XNorm YNorm", X=x, Y=d.pick(y, y[:1])),
        "bpr_loss": d.case("Y", X=x, Label=d.whole(0, x.shape[1], len(x), 1, dtype="int64")),
    }[d.type]


@draws("log_loss hinge_loss modified_huber_loss rank_loss margin_rank_loss")
def binary_losses(d: Draw) -> Case:
    x = d.values([d.integer(1, 9), 1], "float32")
    label = d.unit(*x.shape).round()
    return {
        "log_loss": d.case("Loss", Predicted=d.unit(*x.shape), Labels=label, epsilon=d.number(0, 0.1)),
        "hinge_loss": d.case("Loss", Logits=x, Labels=label),
        "modified_huber_loss": d.case("IntermediateVal Out", X=x, Y=label),
        "rank_loss": d.case(Label=label, Left=x, Right=d.like(x)),
        "margin_rank_loss": d.case("Out Activated", X1=x, X2=d.like(x), Label=label * 2 - 1, margin=d.number(0, 1)),
    }[d.type]


@draws("nll_loss")
def nll_loss(d: Draw) -> Case:
    x = d.values(d.integers(1, 4, d.pick(2, 4)))
    options = d.some(Weight=np.abs(d.like(x, x.shape[1:2])), ignore_index=1, reduction=d.pick("none", "sum", "mean"))
    return d.case("Out Total_weight", X=x, Label=d.whole(0, x.shape[1], len(x), *x.shape[2:], dtype="int64"), **options)


@draws("softmax_with_cross_entropy cross_entropy")
def cross_entropy(d: Draw) -> Case:
    x, soft = d.array(2, 3, FLOATS), d.flag()
    axis = -1 if d.type == "cross_entropy" else d.axis(x.ndim)
    shape, p = [*x.shape], d.unit(*x.shape, dtype=x.dtype.name)
    shape[axis] = 1
    label = p / p.sum(axis, keepdims=True) if soft else d.whole(0, x.shape[axis], *shape, dtype="int64")
    options = {"Label": label, "soft_label": soft} | ({} if soft else d.some(ignore_index=1))
    return (
        d.case("Y", options, X=p) if d.type == "cross_entropy" else d.case("Softmax Loss", options, Logits=x, axis=axis)
    )


@draws("squared_l2_norm clip_by_norm fused_softmax_mask cross_entropy2")
def others(d: Draw) -> Case:
    x = d.real(*d.shape(4, 4))
    label = d.whole(0, x.shape[-1], *x.shape[:-1], 1, dtype="int64")
    return {
        "squared_l2_norm": d.case(X=x),
        "clip_by_norm": d.case(X=x, max_norm=d.number(0.5, 9)),
        "fused_softmax_mask": d.case(X=x, Mask=d.real(len(x), 1, *x.shape[2:])),
        "cross_entropy2": d.case("Y MatchX- XShape-", X=d.unit(*x.shape), Label=label, **d.some(ignore_index=1)),
    }[d.type]


@draws("grad_add")
def grad_add(d: Draw) -> Case:
    x = d.real(*d.shape(0, 3))
    return d.case(X=x, Y=d.real(*x.shape[d.integer(0, x.ndim) :]))
