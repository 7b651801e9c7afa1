"""Initialisers and other random ops. They draw from the same distributions as Paddle's, but not the same numbers."""

from ....ir import pd, prim
from ....ir.types import DType
from ..legacy_op import LegacyOp, Outputs, rule
from ..randomness import key_for


def _shape(op: LegacyOp) -> prim.Ints:
    if not op.type.endswith("_batch_size_like"):
        return op.ints("ShapeTensor", "ShapeTensorList", attr="shape", default=())
    shape, source = list(op.attr("shape")), op.attr("input_dim_idx", 0)
    shape[op.attr("output_dim_idx", 0)] = pd.slice(pd.shape(op["Input"]), [source], [source + 1], axes=[0])
    return shape


@rule("uniform_random", "uniform_random_batch_size_like")
def uniform_random(op: LegacyOp) -> Outputs:
    op.expect("diag_num", 0, "a diagonal is not drawn")
    op.ignore("diag_step", "diag_val")
    key, dtype = key_for(op, op.attr("seed", 0)), op.dtype("dtype", DType.f32)
    return {"Out": pd.uniform(key, _shape(op), op.attr("min", -1.0), op.attr("max", 1.0), dtype=dtype)}


@rule("gaussian_random", "truncated_gaussian_random")
def gaussian_random(op: LegacyOp) -> Outputs:
    key, dtype = key_for(op, op.attr("seed", 0)), op.dtype("dtype", DType.f32)
    mean, std = op.attr("mean", 0.0), op.attr("std", 1.0)
    if op.type == "gaussian_random":
        return {"Out": pd.gaussian(key, _shape(op), mean=mean, std=std, dtype=dtype)}
    a, b = op.attr("a", -2.0), op.attr("b", 2.0)
    return {"Out": pd.truncated_gaussian_random(key, _shape(op), mean=mean, std=std, a=a, b=b, dtype=dtype)}


@rule("randint")
def randint(op: LegacyOp) -> Outputs:
    key, dtype = key_for(op, op.attr("seed", 0)), op.dtype("dtype", DType.i64)
    return {"Out": pd.randint(key, _shape(op), low=op.attr("low", 0), high=op.attr("high"), dtype=dtype)}


@rule("seed")
def seed(op: LegacyOp) -> Outputs:
    """For a dropout that is run again, or that must drop the same elements on several ranks."""
    op.ignore("deterministic", "rng_name")
    if fixed := op.attr("seed", 0):
        return {"Out": pd.full((1,), fixed, dtype=DType.i32)}
    return {"Out": pd.randint(key_for(op), (1,), low=1, high=2**31 - 1, dtype=DType.i32)}


@rule("bernoulli")
def bernoulli(op: LegacyOp) -> Outputs:
    return {"Out": pd.bernoulli(key_for(op), op["X"])}
