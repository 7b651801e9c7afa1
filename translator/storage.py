"""Finds the program that a MODEL argument means, and stores programs as `.ir` files."""

import re
from pathlib import Path

from ..ir import IrtoolError, Program, parse
from ..ir.builtin import PARAMETER
from ..ir.limits import check_tensor
from ..ir.program import Weights
from .files.disk import Content, explaining_os_errors, index_npz, npz_content, read_head, read_limited
from .files.foreign import EXPORT_ADVICE, foreign_kind
from .legacy.load import load_legacy

_LOOKS_LIKE_IR = re.compile(rb"(?:\xef\xbb\xbf)?(?:\s|#[^\n]*\n)*irtool\.ir\s")
_LOOKS_LIKE_JSON = re.compile(rb'(?:\xef\xbb\xbf)?\s*{\s*"')
PADDLE_FORMATS = {".json": "json", ".pdmodel": "pdmodel"}
_UTF16_MARKS = (b"\xff\xfe", b"\xfe\xff")
_CHECKPOINTS = (".pdparams", ".pdopt")
_ACCESSORIES = (".md", ".txt", ".yml", ".yaml", ".json", ".py", ".jpg", ".png", ".npz")


def read_model(model: Path, params: Path | None) -> Program:
    program = _read_any(model, params)
    for op in program.body.walk():
        for result in op.results:
            try:
                check_tensor("its result", result.shape, result.dtype.itemsize)
            except IrtoolError as error:
                raise error.at(op.where) from None
    return program


def _refuse_stand_ins(model: Path) -> None:
    """Say what a folder or a prefix has in place of a program."""
    files = sorted(model.iterdir()) if model.is_dir() else [Path(f"{model}{suffix}") for suffix in _CHECKPOINTS]
    files = [path for path in files if path.is_file() and not path.name.startswith("._")]
    if saved := [path for path in files if path.suffix in _CHECKPOINTS]:
        message = f"{saved[0].name} is a training checkpoint, which has weights but no program; {EXPORT_ADVICE}"
        raise IrtoolError(message, model)
    for path in files:
        if path.suffix not in _ACCESSORIES and (kind := foreign_kind(read_head(path))):
            raise IrtoolError(f"the folder holds no Paddle program, and {path.name} is {kind}", model)


def _read_any(model: Path, params: Path | None) -> Program:
    with explaining_os_errors():
        path = program_file(model)
        data = read_limited(path)
        if path.suffix == ".ir" or _LOOKS_LIKE_IR.match(data):
            return _read_ir(path, data, params)
        if path.suffix == ".json" or _LOOKS_LIKE_JSON.match(data):
            from .pir.reader import load_pir

            return load_pir(path, data, params)
        return load_legacy(path, data, params)


def program_file(model: Path) -> Path:
    if model.exists() and not model.is_dir():
        return model
    prefixed = [path for suffix in (".pdmodel", ".json", ".ir") if (path := Path(f"{model}{suffix}")).is_file()]
    if not model.is_dir():
        if not prefixed:
            _refuse_stand_ins(model)
            raise IrtoolError("no such file, folder or prefix of a .pdmodel or .json", model)
        return prefixed[0]
    for pattern in "*.pdmodel", "__model__", "model", "*.ir", "*.json":
        found = sorted(path for path in model.glob(pattern) if _may_be_program(path))
        if len(found) > 1:
            raise IrtoolError(
                f"the folder holds several programs; name one of {', '.join(p.name for p in found)}", model
            )
        if found:
            return found[0]
    if not prefixed:
        _refuse_stand_ins(model)
        raise IrtoolError("the folder holds no .pdmodel, __model__, .ir or Paddle 3 .json file", model)
    return prefixed[0]


def _may_be_program(path: Path) -> bool:
    """A model's folder often holds other JSON files, such as its configuration."""
    if not path.is_file() or path.name.startswith("._"):
        return False
    return path.suffix != ".json" or b'"base_code"' in read_limited(path).replace(b"\0", b"")


def weights_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.npz")


def _read_ir(path: Path, data: bytes, params: Path | None) -> Program:
    try:
        # Windows PowerShell saves redirected output as UTF-16.
        program = parse(data.decode("utf-16" if data.startswith(_UTF16_MARKS) else "utf-8"))
    except UnicodeDecodeError:
        kind = foreign_kind(data) or "something other than UTF-8 text"
        raise IrtoolError(f"this is not irtool's IR but {kind}", path) from None
    except IrtoolError as error:
        if not _LOOKS_LIKE_IR.match(data) and (found_kind := foreign_kind(data)) not in (None, "plain text"):
            raise IrtoolError(f"this is not irtool's IR but {found_kind}", path) from None
        raise IrtoolError(str(error), path) from error
    weights = params or weights_path(path)
    found = params is not None or weights.is_file()
    hint = f"it is not in {weights}" if found else f"{weights} is missing; name the weights with --params"
    program.weights = Weights(index_npz(weights) if found else {}, hint)
    program.sources = (path, weights) if found else (path,)
    return program


def ir_files(program: Program, path: Path, comment: str = "") -> dict[Path, Content]:
    """The text, and beside it the weights. An earlier program's weights are never left beside a new text."""
    types = {op["name"]: op.result.type for op in program.body.walk() if op.definition is PARAMETER}
    names = [name for name in types if name in program.weights]
    is_stream = path.exists() and not path.is_file()
    if is_stream or not (names or weights_path(path).exists()):
        return {path: str(program)}
    arrays = ((name, program.weights.checked(name, types[name])) for name in names)
    return {weights_path(path): npz_content(arrays, comment), path: str(program)}
