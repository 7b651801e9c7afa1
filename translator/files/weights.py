"""Finds a model's weight files and indexes their records."""

import contextlib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from ...ir.errors import IrtoolError
from ...ir.lazy import np
from ...ir.program import Weights
from ...ir.types import HALVES, Array, DType, TensorType
from . import methods
from .archives import stays_inside
from .checkpoints import is_checkpoint, variables_in
from .desc import VarDesc, dtype_of
from .disk import OpenFile, read_limited
from .records import Buffer, Record, check_fit, every_record, fits, records_of
from .suffixes import in_any_case

# Gives the stored variables of a program from the bytes of its file.
VariablesReader = Callable[[bytes], Sequence[VarDesc]]
# The weights: a file or a folder, the bytes of such a file, or an earlier reading. With None they are beside the model.
Params = Path | bytes | Weights | None


def index_weights(
    model: Path, params: Params, variables: Sequence[VarDesc], read_variables: VariablesReader | None = None
) -> dict[str, Record]:
    """The record of each variable, or nothing if no weights lie beside the model and none were named.

    With `read_variables`, the file may be one that the model shares with the other methods of its layer.
    """
    if isinstance(params, bytes):
        return records_of(model, params, _in_order(variables))
    if isinstance(params, Weights):
        return {each.name: _record_of(params[each.name], model) for each in variables if each.name in params}
    if params is not None and not params.exists():
        raise IrtoolError("no such file or folder", params)
    source = params or weights_file(model) or model.parent
    if source.is_dir():
        return _one_file_each(source, variables, is_named=params is not None)
    if is_checkpoint(source):
        return _from_checkpoint(source, variables)
    buffer = OpenFile(source) if source.is_file() else source.read_bytes()
    try:
        return records_of(source, buffer, _in_order(variables))
    except IrtoolError:
        shared = read_variables and _shared(source, buffer, model, variables, read_variables)
        if not shared:
            raise
        return shared


def usual_places(model: Path) -> list[Path]:
    names = [f"{model.stem}.pdiparams", "params", "__params__", f"{model.stem}.pdparams"]
    return [model.with_name(name) for name in names]


def weights_file(model: Path, coming: Path | None = None) -> Path | None:
    """The file beside a program that has its weights, supposing that `coming` is there too."""
    for place in map(in_any_case, usual_places(model)):
        if place == coming or os.path.isfile(place):
            return place
    return next(filter(os.path.isfile, methods.shared_places(model)), None)


def _record_of(array: Array, path: Path) -> Record:
    return Record(path, TensorType(DType(array.dtype.name), array.shape), lambda: array)


def _in_order(variables: Iterable[VarDesc]) -> list[VarDesc]:
    return sorted(variables, key=lambda variable: variable.name.encode())


def _from_checkpoint(path: Path, variables: Sequence[VarDesc]) -> dict[str, Record]:
    """It names its arrays, so it may hold only some, and others too."""
    by_name, records = {variable.name: variable for variable in variables}, {}
    for name, (file, load) in variables_in(path, by_name).items():
        array = load()
        if array.dtype.name not in (each.value for each in DType):
            raise IrtoolError(f"'{name}' is an array of {array.dtype}, which irtool does not support", file)
        array = _as_used(array, dtype_of(by_name[name].data_type))
        type = TensorType(DType(array.dtype.name), array.shape)
        check_fit(by_name[name], type, file)
        records[name] = Record(file, type, array.view)
    if variables and not records:
        raise none_fit(variables[0].name, path)
    return records


def _as_used(array: Array, dtype: DType) -> Array:
    """A program in mixed precision may use in 16 bits a weight that was initialised or saved in float32."""
    return array.astype(np.dtype(dtype.value)) if dtype in HALVES and array.dtype.name == "float32" else array


def none_fit(example: str, path: Path) -> IrtoolError:
    return IrtoolError(f"the weights do not fit the program: it has none of them, such as '{example}'", path)


def weights_of(records: Mapping[str, Record], advice: str) -> Weights:
    """`advice` is for a program for which no weights were found."""
    files = " or ".join(dict.fromkeys(str(record.path) for record in records.values()))
    return Weights(
        {name: record.load for name, record in records.items()}, f"it is not in {files}" if files else advice
    )


def _one_file_each(folder: Path, variables: Sequence[VarDesc], is_named: bool) -> dict[str, Record]:
    """They are read at once, since there may be too many to keep open."""
    entries = set(os.listdir(folder))

    def has_file(name: str) -> bool:
        return name.partition("/")[0] in entries and stays_inside(name) and os.path.isfile(folder / name)

    missing = [variable.name for variable in variables if not has_file(variable.name)]
    if len(missing) == len(variables) and not is_named:
        return {}
    if missing:
        message = f"{len(missing)} of {len(variables)} weight files are missing, such as '{missing[0]}'"
        raise IrtoolError(message, folder)
    records: dict[str, Record] = {}
    for variable in variables:
        file = folder / variable.name
        records |= records_of(file, file.read_bytes(), [variable])
    return records


def _shared(
    path: Path, buffer: Buffer, model: Path, variables: Sequence[VarDesc], read_variables: VariablesReader
) -> dict[str, Record]:
    """The model's own among the records of several methods, or nothing if the file is not of that kind."""
    try:
        records = every_record(path, buffer)
    except IrtoolError:
        return {}
    own = {variable.name: variable for variable in variables}
    is_marked = methods.is_marked_as_shared(path)
    for family in methods.families(model):
        with contextlib.suppress(IrtoolError):  # a program that cannot be read is no method of this layer
            known = {each.name: each for other in family for each in read_variables(read_limited(other))} | own
            places = _places(known, records)
            if (is_marked or len(known) == len(records)) and own.keys() <= places.keys():
                return {name: records[places[name]] for name in own}
    if is_marked and len(records) > len(own):
        raise IrtoolError(
            f"the file was saved with combine_params, and which of its {len(records)} nameless tensors are this "
            "program's cannot be told; put the programs of the other methods beside it, or save without that option",
            path,
        )
    return {}


def _places(variables: dict[str, VarDesc], records: Sequence[Record]) -> dict[str, int]:
    names = [variable.name for variable in _in_order(variables.values())]
    return methods.certain_places(names, len(records), lambda name, at: fits(variables[name], records[at].type))
