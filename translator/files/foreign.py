"""Tells from its first bytes what a file is, when it is not what irtool expected."""

import re

HEAD_BYTES = 512
EXPORT_ADVICE = "export an inference model with paddle.jit.save or paddle.static.save_inference_model"
LITE = "a Paddle-Lite model; use the model that its `opt` tool was given"
NPZ = "an .npz file of arrays, such as inputs or a training checkpoint"
_KINDS = (
    (rb"version https://git-lfs", "a Git LFS pointer; fetch the real file with `git lfs pull`"),
    (rb".{257}ustar", "a tar archive; unpack it, or name it as MODEL with the suffix .tar"),
    (rb"\x1f\x8b", "a gzip archive; unpack it first"),
    (rb"BZh[1-9]|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!", "a compressed archive; unpack it first"),
    (rb"PK\x03\x04.{26}[ -~]*?\.pkl", "a PyTorch checkpoint"),
    (rb"PK\x03\x04.{26}[^\0]*?\.npy", NPZ),
    (rb"PK\x03\x04|PK\x05\x06", "a zip archive; unpack it first"),
    (rb"\x00\x05\x16\x07", "a macOS resource fork"),
    (rb"\x80[\x02-\x05]", "a Python pickle, such as a training checkpoint (.pdparams, .pdopt) or .pdiparams.info"),
    (rb"\x93NUMPY", "a NumPy array"),
    (rb"\x89HDF", "an HDF5 file, such as a Keras model"),
    (rb".{4}TFL3", "a TensorFlow Lite model"),
    (rb"GGUF", "a GGUF model"),
    (rb'.{4}\0{4}\{"', "a safetensors file of weights"),
    (rb"[\0-\x02]\0(v?\d+\.\d|[0-9a-f]{7})", LITE),
    (rb"[^\0]\0{11}(\xff{4}|\0{4}[^\0].\0{6})", LITE),  # __model__.nb: how many blocks, and block 0 with its parent
    (rb"[^\0].\0{6}[^\0]\0{7}[!-~]{2}", f"the weights of {LITE}"),  # param.nb: how many, and the first one's name
    (rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a\x42]", "an ONNX model; use the Paddle model that it was made from"),
    (rb"\x89PNG|\xff\xd8\xff", "an image"),
    (rb"\s*blocks \{", "a ProgramDesc printed as text; irtool reads the binary form"),
    (rb"(\xef\xbb\xbf)?\s*\{", "JSON"),
    (rb"(\xef\xbb\xbf)?\s*<", "a web page or XML"),
    (rb"\0{4}[\0-\x02]\0{7}", "a file of weights"),
    (rb"(\xef\xbb\xbf)?[\t\n\r -~]{16,}\Z", "plain text"),
)


def foreign_kind(data: bytes) -> str | None:
    return next((kind for pattern, kind in _KINDS if re.match(pattern, data[:HEAD_BYTES], re.DOTALL)), None)
