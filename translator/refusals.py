"""What to tell of op types that irtool does not read. Some families stay so, since no rule could give their meaning."""

import re
from collections.abc import Mapping

import attrs


@attrs.frozen
class RefusedFamily:
    """`types` is a pattern for the names of its ops, in either of Paddle's formats. `advice` follows the name."""

    name: str
    advice: str
    types: str


FAMILIES = (
    RefusedFamily(
        "parameter-server ops",
        "they talk to servers that irtool does not run, so save the model for inference, with its tables as weights",
        r"(pull|push)_\w*(sparse|dense)\w*|distributed_(lookup_table|push_sparse)|(heter_|fl_)?listen_and_serv"
        r"|send|recv|send_and_recv|send_barrier|fetch_barrier|prefetch|checkpoint_notify|fake_init|split_ids|merge_ids"
        r"|lookup_sparse_table\w*|ref_by_trainer_id|split_byref|recv_save",
    ),
    RefusedFamily(
        "sparse tensors",
        "every tensor in irtool is dense, so build the model with dense ones",
        r"sparse_(?!momentum|attention|weight_embedding)\w+|\w+_sp",
    ),
    RefusedFamily(
        "string tensors",
        "irtool has no strings, so tokenise the text first and save the model with ids as its inputs",
        r"faster_tokenizer|strings_\w+|read_file",
    ),
    RefusedFamily(
        "Python callbacks",
        "the file does not hold the Python that they call, so write it with Paddle's ops and save the model again",
        r"py_func|py_?layer",
    ),
    RefusedFamily(
        "graph sampling",
        "sample the neighbours first, and save the model with the edges as its inputs",
        r"graph_sample_neighbors|weighted_sample_neighbors|graph_khop_sampler",
    ),
)


def family_of(type: str) -> RefusedFamily | None:
    forward = type.removeprefix("pd_op.").removesuffix("_").removesuffix("_grad")
    return next((family for family in FAMILIES if re.fullmatch(family.types, forward)), None)


def refusal(counts: Mapping[str, int], otherwise: str = "") -> str:
    """`otherwise` is the advice for types of no such family. It is left out if following it could not be enough."""
    listed = ", ".join(f"{type} ({counts[type]})" for type in sorted(counts))
    found = {family_of(type) for type in counts}
    reasons = [f"irtool does not take {each.name}: {each.advice}" for each in FAMILIES if each in found]
    return "; ".join(filter(None, [f"unsupported op types: {listed}", *(reasons or [otherwise])]))
