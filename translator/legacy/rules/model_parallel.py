"""The ops of a model whose layers are split among ranks, or that is cut into the stages of a pipeline."""

from ....ir import pd, prim
from ....ir.core import Value
from ....ir.errors import IrtoolError
from ....ir.names import gradient_name
from ....ir.sizes import Size, maximum, product
from ....ir.types import HALVES, DType
from ..legacy_op import LegacyOp, Outputs, rule
from .distributed import place_in, ring_of, slots_of, whole_ring


@rule("c_split")
def own_columns(op: LegacyOp) -> Outputs:
    ring_of(op)
    count = op.attr("nranks", 1)
    return {"Out": pd.split_with_num(op["X"], -1, num=count)[place_in(op, "rank", count)]}


@rule("c_embedding")
def own_rows(op: LegacyOp) -> Outputs:
    """An id whose row another rank holds gives zeros."""
    ids, table = pd.cast(op["Ids"], dtype=DType.i64), op["W"]
    vocabulary = op.attr("vocab_size", -1)
    if vocabulary >= 0:
        pd.assert_((ids >= 0) & (ids < vocabulary), message=f"an id is outside the vocabulary of {vocabulary}")
    row = ids - op.attr("start_index", 0)
    is_own = (row >= 0) & (row < table.shape[0])
    rows = pd.embedding(prim.where(is_own, row, 0), table)
    return {"Out": prim.where(pd.unsqueeze(is_own, [-1]), rows, 0)}


def _widened(x: Value) -> Value:
    return pd.cast(x, dtype=DType.f32) if x.dtype in HALVES else x


def _labels(op: LegacyOp, scores: Value) -> tuple[Value, Value]:
    """Whether each row is ignored, and whether each of this rank's classes is the row's label."""
    label = pd.reshape(pd.cast(op["Label"], dtype=DType.i64), (*scores.shape[:-1], 1))
    width, ranks = scores.shape[-1], op.attr("nranks")
    is_ignored = prim.eq(label, op.attr("ignore_index", -100))
    pd.assert_(is_ignored | ((label >= 0) & (label < width * ranks)), message="a label is outside the classes")
    classes = prim.iota(shape=(width,), axis=0, dtype=DType.i64) + width * place_in(op, "rank", ranks)
    return is_ignored, prim.eq(label, classes)


@rule("c_softmax_with_cross_entropy")
def cross_entropy_over_ranks(op: LegacyOp) -> Outputs:
    """Each rank has the logits of some of the classes. Only a number for each row travels."""
    among = {"groups": whole_ring(op), "ring": ring_of(op)}
    logits = _widened(op["Logits"])
    is_ignored, is_label = _labels(op, logits)
    (highest,) = prim.all_reduce([pd.max(logits, [-1], keepdim=True)], combine="max", **among)
    shifted = logits - highest
    weights = pd.exp(shifted)
    terms = weights, prim.where(is_label, shifted, 0)
    total, chosen = prim.all_reduce([pd.sum(each, [-1], keepdim=True) for each in terms], **among)
    loss, dtype = prim.where(is_ignored, 0, pd.log(total) - chosen), op["Logits"].dtype
    return {"Softmax": pd.cast(weights / total, dtype=dtype), "Loss": pd.cast(loss, dtype=dtype)}


@rule("c_softmax_with_cross_entropy_grad")
def cross_entropy_gradient(op: LegacyOp) -> Outputs:
    ring_of(op)
    softmax = _widened(op["Softmax"])
    is_ignored, is_label = _labels(op, softmax)
    seed = pd.reshape(_widened(op[gradient_name("Loss")]), is_ignored.shape)
    gradient = prim.where(is_ignored, 0, prim.where(is_label, softmax - 1.0, softmax) * seed)
    return {gradient_name("Logits"): pd.cast(gradient, dtype=op["Softmax"].dtype)}


@rule("send_v2", "p_send")
def send(op: LegacyOp) -> Outputs:
    x, to = op[slots_of(op)[0]], {"peer": op.attr("peer", 0), "ring": ring_of(op)}
    if op.attr("dynamic_shape", False) and x.rank:
        prim.send(pd.shape(x), **to)
    prim.send(x, **to)
    return {}


@rule("recv_v2", "p_recv")
def receive(op: LegacyOp) -> Outputs:
    target = slots_of(op)[1]
    dims = op.attr("out_shape", ()) or op.scope.declared(op.output_names(target)[0]).dims
    origin = {"peer": op.attr("peer", 0), "ring": ring_of(op)}
    if op.attr("dynamic_shape", False) and dims:
        dims = _sent_shape(prim.receive(shape=(len(dims),), dtype=DType.i32, **origin), dims)
    return {target: prim.receive(shape=dims, dtype=op.dtype("dtype", DType.f32), **origin)}


def _sent_shape(sent: Value, dims: tuple[int, ...]) -> list[Size]:
    """The sizes that the program declares stay numbers, and the others are read."""
    declared = prim.constant(dims, shape=sent.shape, dtype=sent.dtype)
    pd.assert_((declared < 0) | prim.eq(sent, declared), message=f"what was sent does not have the shape {list(dims)}")
    return [
        size if size >= 0 else maximum(prim.size_of(prim.slice(sent, axis=0, start=axis, size=1)), 0)
        for axis, size in enumerate(dims)
    ]


def _flat_part(x: Value, count: int, place: int) -> Value:
    return pd.split_with_num(pd.reshape(x, [-1]), 0, num=count)[place]


@rule("partial_send")
def partial_send(op: LegacyOp) -> Outputs:
    """The ranks of a stage have equal activations, so each sends only its part."""
    count = op.attr("num", 1)
    prim.send(_flat_part(op["X"], count, place_in(op, "id", count)), peer=op.attr("peer", 0), ring=ring_of(op))
    return {}


@rule("partial_recv")
def partial_receive(op: LegacyOp) -> Outputs:
    """The other parts are zeros, until partial_allgather fills them in."""
    shape, count = prim.check_shape(op.attr("out_shape")), op.attr("num", 1)
    place, total = place_in(op, "id", count), product(shape)
    if total % count:
        raise IrtoolError(f"{total} elements cannot be divided into {count} parts")
    size, dtype = total // count, op.dtype("dtype", DType.f32)
    part = prim.receive(shape=(size,), dtype=dtype, peer=op.attr("peer", 0), ring=ring_of(op))
    return {"Out": pd.reshape(prim.pad(part, axis=0, before=place * size, after=total - (place + 1) * size), shape)}


@rule("partial_allgather")
def partial_all_gather(op: LegacyOp) -> Outputs:
    x, count = op["X"], op.attr("nranks")
    part = _flat_part(x, count, place_in(op, "rank", count))
    return {"Out": pd.reshape(prim.all_gather(part, groups=whole_ring(op), ring=ring_of(op)), x.shape)}
