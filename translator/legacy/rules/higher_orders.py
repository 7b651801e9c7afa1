"""The backward ops of backward ops, which Paddle writes for second and third derivatives.

A double op applies its forward op's rule to its own inputs and reverses that twice. A triple op applies its double
op's rule and reverses that once.

Where the first backward op takes the forward `Out` and not `X`, the double op gives a gradient of `Out`, which a later
first-order op carries on to `X`. Those are written out here.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from ....ir import pd, prim
from ....ir.autodiff import backpropagate, zeros_like
from ....ir.core import Value
from ....ir.errors import IrtoolError
from ....ir.names import gradient_name
from ....ir.opdef import current_builder
from ...files.desc import OpDesc
from ..legacy_op import RULES, LegacyOp, Outputs, rule
from ..variables import LodTensor

Slots = Mapping[str, Value]
# Attributes that are given as tensors. They reach the op of lower order as they are.
_SETTINGS = ("FactorTensor", "Min", "Max", "Paddings")


def _applied(op: LegacyOp, type: str, inputs: Slots) -> dict[str, Value]:
    """The outputs of an op of this type on these inputs, with the attributes of `op`."""
    op.ignore(*op.desc.attributes)  # the other op checks them
    names = {slot: [f"{op.type}'s {slot}"] for slot in inputs}
    scope = op.scope.draft({names[slot][0]: LodTensor(x) for slot, x in inputs.items()})
    settings = {slot: op.names(slot) for slot in _SETTINGS}
    other = LegacyOp(OpDesc(type, names | settings, {}, op.desc.attributes), scope)
    outputs = RULES[type].build(other)
    other.check_all_read()
    return {slot: x for slot, x in outputs.items() if isinstance(x, Value)}


def _pulled_back(function: Callable[[Slots], Slots], inputs: Slots, seeds: Slots) -> dict[str, Value]:
    """The gradient of each input of `function`, given those of some of its outputs."""
    own = {slot: pd.assign(x) for slot, x in inputs.items()}  # two slots may hold one variable
    created = current_builder().created
    first = len(created)
    outputs = function(own)
    terms = [(outputs[slot], seed) for slot, seed in seeds.items()]
    found = backpropagate(created[first:], terms, own.values())
    return {slot: found.get(x) or zeros_like(x) for slot, x in own.items()}


def _present(op: LegacyOp, slots: Mapping[str, str]) -> dict[str, Value]:
    """For each key, the input in the slot that it maps to, if the op has one."""
    return {key: op[slot] for key, slot in slots.items() if op.names(slot)}


class Operand(NamedTuple):
    """An input of a forward op, and the slots of the double op that belong to it."""

    name: str  # its slot in the forward op
    value: str
    seed: str  # the gradient of its gradient
    gradient: str


class Result(NamedTuple):
    """The output of a forward op, and the slots of the double op that belong to it."""

    name: str
    seed: str  # its gradient, which the first backward op started from
    gradient: str  # the gradient of that


def _doubled(op: LegacyOp, forward: Callable[[Slots], Slots], result: Result, *operands: Operand) -> Outputs:
    def backward(inputs: Slots) -> Slots:
        given = {slot: x for slot, x in inputs.items() if slot != result.name}
        return _pulled_back(forward, given, {result.name: inputs[result.name]})

    inputs = _present(op, {each.name: each.value for each in operands})
    seeds = _present(op, {each.name: each.seed for each in operands})
    # The gradient of a bias depends on no operand, so the double op is not given one.
    inputs = {slot: zeros_like(seed) for slot, seed in seeds.items()} | inputs
    # Nor is it given the first seed if all that it writes is the gradient of that, in which it is linear.
    inputs[result.name] = op.optional(result.seed) or forward(inputs)[result.name]
    found = _pulled_back(backward, inputs, seeds)
    gradients = {each.gradient: found[each.name] for each in operands if each.name in found}
    return gradients | {result.gradient: found[result.name]}


def _double(type: str, forward: str, result: Result, *operands: Operand) -> None:
    rule(type)(lambda op: _doubled(op, lambda inputs: _applied(op, forward, inputs), result, *operands))


# Paddle has two ways to name the slots.
_X, _Y = Operand("X", "X", "grad_x@GRAD", "X@GRAD"), Operand("Y", "Y", "grad_y@GRAD", "Y@GRAD")
_OUT = Result("Out", "grad_out", "grad_out@GRAD")
_OLD_X, _OLD_Y = Operand("X", "X", "DDX", "DX"), Operand("Y", "Y", "DDY", "DY")
_OLD_OUT = Result("Out", "DOut", "DDOut")
_INPUT = Operand("Input", "Input", "grad_input@GRAD", "Input@GRAD")
_FILTER = Operand("Filter", "Filter", "grad_filter@GRAD", "Filter@GRAD")
_OUTPUT = _OUT._replace(name="Output")

for _name in "celu elu log square".split():
    _double(f"{_name}_grad_grad", _name, _OUT, _X)
for _name in "clip cos pad3d pow sin softplus".split():
    _double(f"{_name}_double_grad", _name, _OUT, _X)
for _name in "conv2d conv3d depthwise_conv2d".split():
    _double(f"{_name}_grad_grad", _name, _OUTPUT, _INPUT, _FILTER)
for _name in "matmul mul".split():
    _double(f"{_name}_grad_grad", _name, _OLD_OUT, _OLD_X, _OLD_Y)
_double("abs_double_grad", "abs", _OUT, _X._replace(value="x"))
_double("relu_grad_grad", "relu", _OUT, _X._replace(value="Out"))  # `Out` is positive where `X` is
_double("matmul_v2_grad_grad", "matmul_v2", _OUT, _X, _Y)
_double("conv2d_transpose_grad_grad", "conv2d_transpose", _OUTPUT, _INPUT._replace(seed="grad_x@GRAD"), _FILTER)
_double(
    "elementwise_mul_grad_grad",
    "elementwise_mul",
    _OLD_OUT,
    _OLD_X._replace(gradient="X@GRAD"),
    _OLD_Y._replace(gradient="Y@GRAD"),
)


@rule("leaky_relu_grad_grad")
def leaky_relu(op: LegacyOp) -> Outputs:
    """At zero it takes the other side than the first backward op does."""
    seed = op["grad_x@GRAD"]
    return {"grad_out@GRAD": prim.where(op["X"] > 0, seed, seed * op.attr("alpha", 0.02))}


@rule("instance_norm_double_grad")
def instance_norm(op: LegacyOp) -> Outputs:
    op.ignore("saved_mean", "saved_variance")
    return _doubled(
        op,
        lambda inputs: _applied(op, "instance_norm", inputs),
        Result("Y", "grad_y", "grad_y@GRAD"),
        Operand("X", "x", "grad_x@GRAD", "x@GRAD"),
        Operand("Scale", "fwd_scale", "grad_scale@GRAD", "fwd_scale@GRAD"),
        Operand("Bias", "bias", "grad_bias@GRAD", "bias@GRAD"),
    )


@rule("batch_norm_grad_grad")
def batch_norm(op: LegacyOp) -> Outputs:
    """It is given the stored statistics only under `use_global_stats`. A batch that uses its own needs none."""
    op.ignore("SavedMean", "SavedVariance")
    stored = _present(op, {"Mean": "Mean", "Variance": "Variance"})
    if not stored:
        if op.attr("is_test", False) and not op.attr("trainable_statistics", False):
            raise IrtoolError("with is_test=True it lacks the stored statistics; set use_global_stats=True")
        unread = pd.full((op["X"].shape[-1 if op.attr("data_layout", "NCHW").endswith("C") else 1],), 0)
        stored = {"Mean": unread, "Variance": unread}
    return _doubled(
        op,
        lambda inputs: _applied(op, "batch_norm", {**inputs, **stored}),
        Result("Y", "DY", "DDY"),
        _OLD_X,
        Operand("Scale", "Scale", "DDScale", "DScale"),
        Operand("Bias", "Bias", "DDBias", "DBias"),
    )


# The double op of a linear op is that op itself.


@rule("elementwise_add_grad_grad", "elementwise_sub_grad_grad")
def add_or_subtract(op: LegacyOp) -> Outputs:
    op.ignore("Y")
    nothing = zeros_like(op["DOut"])
    seeds = {"X": nothing, "Y": nothing} | _present(op, {"X": "DDX", "Y": "DDY"})
    return {"DDOut": _applied(op, op.type.removesuffix("_grad_grad"), seeds)["Out"]}


@rule("reshape2_grad_grad")
def reshape(op: LegacyOp) -> Outputs:
    op.ignore("shape")
    return {"DDOut": prim.reshape(op["DDX"], shape=op["DOut"].shape)}


@rule("pool2d_double_grad")
def pool(op: LegacyOp) -> Outputs:
    op.expect("pooling_type", "avg", "the op is not told where the maxima were, and Paddle cannot run it either")
    return {"grad_out@GRAD": _applied(op, "pool2d", {"X": op["grad_x@GRAD"]})["Out"]}


# These are in terms of the forward op's output.


@rule("tanh_grad_grad")
def tanh(op: LegacyOp) -> Outputs:
    out, seed = op["Out"], op["grad_x@GRAD"]
    return {"Out@GRAD": seed * op["grad_out"] * out * -2.0, "grad_out@GRAD": seed * (1.0 - out * out)}


@rule("sigmoid_grad_grad")
def sigmoid(op: LegacyOp) -> Outputs:
    out, seed = op["Out"], op["grad_x@GRAD"]
    return {"Out@GRAD": seed * op["fwd_grad_out"] * (1.0 - out * 2.0), "fwd_grad_out@GRAD": seed * out * (1.0 - out)}


@rule("sqrt_grad_grad")
def sqrt(op: LegacyOp) -> Outputs:
    out, seed = op["Out"], op["grad_x@GRAD"]
    return {"Out@GRAD": -(seed * op["grad_x"] / out), "grad_out@GRAD": seed * 0.5 / out}


@rule("rsqrt_grad_grad")
def rsqrt(op: LegacyOp) -> Outputs:
    out, seed = op["Out"], op["grad_x@GRAD"]
    return {"Out@GRAD": seed * op["grad_x"] * 3.0 / out, "grad_out@GRAD": seed * out * out * out * -0.5}


@rule("elementwise_div_grad_grad")
def divide(op: LegacyOp) -> Outputs:
    def aligned(name: str, x: Value, y: Value) -> Value:
        return _applied(op, f"elementwise_{name}", {"X": x, "Y": y})["Out"]

    out, y = op["Out"], op["Y"]
    of_x, of_y = op.optional("DDX") or zeros_like(out), op.optional("DDY") or zeros_like(y)
    change = aligned("div", aligned("sub", of_x, aligned("mul", out, of_y)), y)
    slope = -aligned("div", _seed_of_division(op), y)
    # Reversing an addition sums over the axes along which `Y` was broadcast.
    summed = _pulled_back(lambda own: {"Out": aligned("add", out, own["Y"])}, {"Y": y}, {"Out": slope * change})
    return {"DOut": aligned("mul", slope, of_y), "Y@GRAD": summed["Y"], "DDOut": change}


def _seed_of_division(op: LegacyOp) -> Value:
    """What the first backward op started from. Its result `DX` does not tell that if `X` was broadcast."""
    for other in op.scope.block.ops:
        if other.type == "elementwise_div_grad" and other.outputs.get("X@GRAD") == [op.name("DX")]:
            return LegacyOp(other, op.scope)["Out@GRAD"]
    raise IrtoolError("the program lacks the elementwise_div_grad op that this op is the gradient of")


def _triple(type: str, double: str, *, inputs: Mapping[str, str], seeds: Mapping[str, str]) -> None:
    """`inputs` has the slot in which it takes each input of the double op, and `seeds` each output's gradient."""

    @rule(type)
    def build(op: LegacyOp) -> Outputs:
        found = _pulled_back(lambda own: _applied(op, double, own), _present(op, inputs), _present(op, seeds))
        is_old = type.startswith("elementwise")
        return {f"D_{slot}" if is_old else gradient_name(inputs[slot]): x for slot, x in found.items()}


for _name in "sin", "cos":
    _triple(
        f"{_name}_triple_grad",
        f"{_name}_double_grad",
        inputs={"X": "X", "grad_out": "grad_out_forward", "grad_x@GRAD": "grad_x_grad_forward"},
        seeds={"X@GRAD": "grad_x@GRAD", "grad_out@GRAD": "grad_out_grad@GRAD"},
    )
_triple(
    "tanh_triple_grad",
    "tanh_grad_grad",
    inputs={"Out": "Out", "grad_out": "grad_out_forward", "grad_x@GRAD": "grad_x_grad_forward"},
    seeds={"Out@GRAD": "grad_out_new@GRAD", "grad_out@GRAD": "grad_out_grad@GRAD"},
)
_triple(
    "sigmoid_triple_grad",
    "sigmoid_grad_grad",
    inputs={"Out": "Out", "fwd_grad_out": "fwd_grad_out", "grad_x@GRAD": "grad_grad_x"},
    seeds={"Out@GRAD": "grad_out@GRAD", "fwd_grad_out@GRAD": "grad_grad_out@GRAD"},
)
_triple(
    "pow_triple_grad",
    "pow_double_grad",
    inputs={"X": "X", "grad_out": "grad_out", "grad_x@GRAD": "grad_grad_x"},
    seeds={"X@GRAD": "grad_x@GRAD", "grad_out@GRAD": "grad_grad_out@GRAD"},
)
_triple(
    "matmul_v2_triple_grad",
    "matmul_v2_grad_grad",
    inputs={"X": "X", "Y": "Y", "grad_out": "grad_out", "grad_x@GRAD": "grad_grad_x", "grad_y@GRAD": "grad_grad_y"},
    seeds={"X@GRAD": "grad_x@GRAD", "Y@GRAD": "grad_y@GRAD", "grad_out@GRAD": "grad_grad_out@GRAD"},
)
_triple(
    "elementwise_mul_triple_grad",
    "elementwise_mul_grad_grad",
    inputs={"X": "X", "Y": "Y", "DOut": "DOut", "DDX": "DDX", "DDY": "DDY"},
    seeds={"X@GRAD": "D_DX", "Y@GRAD": "D_DY", "DDOut": "D_DDOut"},
)
_triple(
    "elementwise_add_triple_grad",
    "elementwise_add_grad_grad",
    inputs={"DDX": "DDX", "DDY": "DDY", "DOut": "D_DDOut"},  # only the shape of `DOut` matters
    seeds={"DDOut": "D_DDOut"},
)
