"""What depends on what: through values, and through the symbols in sizes."""

import itertools
from collections.abc import Iterable, Iterator

from . import sizes
from .core import Block, Op, Value, leaves
from .sizes import Expr
from .types import DType


def following(ops: Iterable[Op], values: Iterable[Value]) -> set[Value]:
    """The values, and each result of these ops that depends on one of them."""
    reached = set(values)
    for op in ops:
        if not reached.isdisjoint(op.reads()):
            reached.update(op.results)
    return reached


def draws_numbers(op: Op) -> bool:
    """Whether it is a random op with a key. The key of an attention layer is no integer."""
    key = op.arguments.get("key")
    return isinstance(key, Value) and key.dtype is DType.i64 and op.name != "pd.fold_in"


def symbols_in(arguments: Iterable[object]) -> dict[str, Expr]:
    """The symbols in these arguments or shapes, by their texts."""
    expressions = (leaf for leaf in leaves(tuple(arguments)) if isinstance(leaf, Expr))
    return {symbol.text: sizes.from_atom(symbol) for each in expressions for symbol in sizes.symbols(each)}


def unused_symbols(body: Block) -> Iterator[Expr]:
    """Sizes for new inputs, which none of the block's arguments has."""
    taken = symbols_in(value.shape for value in body.arguments)
    return (sizes.symbol(f"d{number}") for number in itertools.count() if f"d{number}" not in taken)
