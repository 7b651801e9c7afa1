"""The dialect in which Paddle 3's optimiser saves a model for oneDNN. Most of its ops are plain ones with hints."""

from typing import Any

from .encoding import Json, decode_attribute

_PREFIX = "onednn_op."
# Attributes that it adds to ops, with the values at which they ask for nothing. Any other is left to the importer.
_IDLE: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("mkldnn_data_type", "onednn_data_type"), ("", "float32")),
    **dict.fromkeys(("use_quantizer", "use_addto", "force_fp32_output", "fuse_with_relu"), (False,)),
    **dict.fromkeys(("fuse_relu", "fuse_relu_before_depthwise_conv", "fuse_residual_connection"), (False,)),
    **dict.fromkeys(("scale_in", "scale_out", "scale_x", "scale_y"), (1.0, (1.0,))),
    **dict.fromkeys(("fuse_activation", "output_data_type"), ("",)),
    **dict.fromkeys(("fuse_alpha", "fuse_beta"), (0.0,)),
    "scale_weights": ((1.0,),),
    "scale_in_eltwise": (0.0, 1.0),
    "data_format": ("AnyLayout",),
}
_IDLE_FOR = {"relu6": {"threshold": (6.0,)}, "swish": {"beta": (1.0,)}}


def in_plain_dialect(op: Json) -> Json:
    """The op under the name that its importer has, and without the attributes that ask for nothing."""
    if not op["#"].startswith(_PREFIX):
        return op
    name = op["#"].removeprefix(_PREFIX)
    idle = _IDLE | _IDLE_FOR.get(name, {})
    kept = {each["N"]: each for each in op["A"] if decode_attribute(each["AT"]) not in idle.get(each["N"], ())}
    if kept.pop("fuse_with_relu", None):
        name = "batch_norm_relu"
    return op | {"#": f"1.{name}", "A": list(kept.values())}
