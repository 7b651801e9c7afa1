"""Makes a training program one of several replicas, each with its own part of every batch."""

from ...ir import pd, prim, sizes
from ...ir.builtin import parameter
from ...ir.core import Op, Value
from ...ir.errors import IrtoolError
from ...ir.lazy import np
from ...ir.names import SEED, SHARE
from ...ir.opdef import Family
from ...ir.program import Program
from ...ir.types import DType, TensorType
from ..manager import register_pass
from .dgc_exchange import check_gradients_are_reduced


@register_pass("data-parallel")
def data_parallel(program: Program, *, ranks: int = 2, rank: int = 0, bucket_bytes: int = 25 << 20) -> None:
    """Scale each gradient by this rank's share of the batch, and add it up over the ranks unless a dgc op does that.

    The share is the weight `@SHARE@`, at first 1 / `ranks`. A program that already reduces is not scaled again.
    """
    if not 0 <= rank < ranks:
        raise IrtoolError(f"there is no rank {rank} among {ranks}")
    if SHARE in program.parameters:
        return
    _draw_own_numbers(program, rank)
    if reductions := [op for op in program.body.walk() if op.definition is prim.all_reduce]:
        check_gradients_are_reduced(program, reductions)
        return
    with program.builder(before=program.body.first):
        share = parameter(SHARE, TensorType(DType.f64, ()))
    program.weights[SHARE] = np.array(1 / ranks)
    for op in [op for op in program.body if op.definition is pd.gradient]:
        with program.builder(before=op):
            scaled = pd.scale(op["x"], share)
            (total,) = [scaled] if _is_compressed(op.result) else prim.all_reduce([scaled])
        total.name = op.result.name
        op.result.replace_with(total)
        op.erase()
    bucket_all_reduces(program, bucket_bytes=bucket_bytes)
    local = rank_local_values(program)
    for name, value in program.updates.items():
        if value in local and value.op and value.op.results[0] is value and "learning_rate" in value.op.arguments:
            raise IrtoolError(f"cannot find the gradient of '{name}', so its replicas would drift apart")


def _is_compressed(gradient: Value) -> bool:
    clipped = (user.result for user in gradient.users if user.definition is pd.dgc_clip_by_norm)
    return any(user.definition is pd.dgc for user in gradient.users) or any(map(_is_compressed, clipped))


def _draw_own_numbers(program: Program, rank: int) -> None:
    """Rank 0 draws what one process would. Every rank advances the stored seed alike."""
    seed, advanced = program.parameters.get(SEED), program.updates.get(SEED)
    if rank and seed is not None and seed.op is not None and advanced is not None and advanced.op is not None:
        with program.builder(after=seed.op) as builder:
            own = pd.fold_in(seed, -1 - rank)
        seed.replace_with(own, but={*builder.created, advanced.op})


@register_pass("bucket-all-reduces")
def bucket_all_reduces(program: Program, *, bucket_bytes: int = 25 << 20) -> None:
    """Send all-reduces together, in the place of the last, until a result is needed or a bucket is full."""
    waiting: list[Op] = []
    results: set[Value] = set()
    total = 0
    for op in program.body:
        is_static = op.definition is prim.all_reduce and all(x.type.is_static for x in op.operands)
        nbytes = sum(sizes.evaluate(x.type.nbytes, {}) for x in op.operands) if is_static else 0
        joins = is_static and waiting and _kind(op) == _kind(waiting[0]) and total + nbytes <= bucket_bytes
        is_ordered = op.definition.family is Family.COLLECTIVE or op.regions or op is program.body.terminator
        if waiting and (not results.isdisjoint(op.reads()) or (is_ordered and not joins)):
            _merge(program, waiting)
            waiting, results, total = [], set(), 0
        if is_static:
            waiting.append(op)
            results.update(op.results)
            total += nbytes


def _kind(op: Op) -> object:
    return op["combine"], op["groups"], op["ring"], op.operands[0].dtype


def _merge(program: Program, ops: list[Op]) -> None:
    with program.builder(before=ops[-1]):
        merged = prim.all_reduce(**ops[0].arguments | {"xs": [x for op in ops for x in op.operands]})
    for old, new in zip([result for op in ops for result in op.results], merged):
        new.name = old.name
        old.replace_with(new)
    for op in ops:
        op.erase()


def rank_local_values(program: Program) -> set[Value]:
    """The values that differ from replica to replica: they follow from the inputs, and not by way of a collective."""
    local = set(program.body.arguments)
    for op in program.body:
        is_among_all = op.definition.family is Family.COLLECTIVE and op["ring"] == 0
        if op.definition in (prim.receive, prim.all_to_all):
            local.update(op.results)
        elif not is_among_all and not local.isdisjoint(op.reads()):
            own = {pd.dgc: op.results[:3], pd.dgc_momentum: op.results[1:2]}
            local.update(own.get(op.definition, op.results))
    return local
