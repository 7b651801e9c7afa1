"""Deep gradient compression, and the collectives that Paddle's fleet puts in a program."""

from ....ir import pd, prim
from ..legacy_op import LegacyOp, Outputs, rename, rule

rename(
    "dgc", pd.dgc, "U", "V", "Grad", "Param?", "current_step", "nranks",
    out="U_out V_out EncodeGrad Grad_out k GatherBuff",
)  # fmt: skip
rename(
    "dgc_momentum", pd.dgc_momentum, "Param", "Grad", "Velocity", "LearningRate", "MasterParam?", "current_step",
    "nranks", out="ParamOut VelocityOut Grad_out",
)  # fmt: skip
rename("dgc_clip_by_norm", pd.dgc_clip_by_norm, "X", "current_step")


def _among_all_ranks(op: LegacyOp) -> None:
    op.expect("ring_id", 0, "a program does not say which ranks are in any other ring")
    op.ignore("use_calc_stream", "use_model_parallel", "sync_mode")


@rule(
    *(f"c_{kind}reduce_{combine}" for kind in ("all", "") for combine in ("sum", "prod", "max", "min")),
    "mp_allreduce_sum",
)
def all_reduce(op: LegacyOp) -> Outputs:
    """After a plain reduce only the root's result is defined, so every rank may as well have it."""
    _among_all_ranks(op)
    op.ignore("root_id")
    return {"Out": prim.all_reduce([op["X"]], combine=op.type.rpartition("_")[2])}


@rule("c_broadcast")
def broadcast(op: LegacyOp) -> Outputs:
    _among_all_ranks(op)
    return {"Out": prim.from_root(op["X"], root=op.attr("root", 0))}


@rule("c_allgather", "c_concat")
def all_gather(op: LegacyOp) -> Outputs:
    _among_all_ranks(op)
    op.ignore("rank")
    parts = pd.unstack(prim.all_gather(op["X"], groups=[tuple(range(op.attr("nranks")))]), num=op.attr("nranks"))
    return {"Out": pd.concat(parts, 0 if op.type == "c_allgather" else -1)}


@rule("c_split")
def own_columns(op: LegacyOp) -> Outputs:
    _among_all_ranks(op)
    return {"Out": pd.split_with_num(op["X"], -1, num=op.attr("nranks", 1))[op.attr("rank", 0)]}


@rule("c_identity", "c_sync_calc_stream", "c_sync_comm_stream", "c_wait_compute", "c_wait_comm", "barrier", "depend")
def wait(op: LegacyOp) -> Outputs:
    """Ops run in order here, so there is nothing to wait for."""
    op.ignore(*op.desc.attributes, "X", "Dep")
    return {"Out": None if op.names("X") == op.output_names("Out") else [pd.assign(x) for x in op.inputs("X")]}


@rule("c_gen_nccl_id", "c_comm_init", "c_comm_init_all", unused=["Out"])
def connect(op: LegacyOp) -> Outputs:
    """torchrun connects the ranks."""
    op.ignore(*op.desc.attributes, "X")
    return {}
