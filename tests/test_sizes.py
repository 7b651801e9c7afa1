"""Symbolic sizes against Python's integers."""

import operator

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from irtool.backends.triton.templates.writer import ravel, unravel
from irtool.ir import sizes, symbol

PLAIN = {
    operator.add: operator.add, operator.sub: operator.sub, operator.mul: operator.mul,
    sizes.floordiv: lambda a, b: assume(b) and a // b, sizes.mod: lambda a, b: assume(b) and a % b,
    sizes.minimum: min, sizes.maximum: max,
}  # fmt: skip
trees = st.recursive(
    st.integers(-4, 9) | st.sampled_from(["n", "m", "s0", "v0"]),
    lambda inner: st.tuples(st.sampled_from(list(PLAIN)), inner, inner),
    max_leaves=7,
)
points = st.fixed_dictionaries(
    {"n": st.integers(1, 12), "m": st.integers(1, 12), "s0": st.integers(0, 12), "v0": st.integers(-12, 12)}
)


def symbolic(tree):
    if isinstance(tree, tuple):
        return tree[0](symbolic(tree[1]), symbolic(tree[2]))
    return symbol(tree) if isinstance(tree, str) else tree


def plain(tree, point):
    return (
        PLAIN[tree[0]](plain(tree[1], point), plain(tree[2], point))
        if isinstance(tree, tuple)
        else point.get(tree, tree)
    )


@settings(max_examples=20 * settings().max_examples)
@given(trees, points)
def test_simplifying_keeps_the_value_and_bounds_hold(tree, point):
    size, expected = symbolic(tree), plain(tree, point)
    low, high = sizes.bounds(size)
    assert sizes.evaluate(size, point) == expected
    assert low <= expected <= high


@given(st.lists(st.integers(1, 6) | st.sampled_from([symbol("n"), symbol("m")]), min_size=1, max_size=4))
def test_ravelling_undoes_unravelling(shape):
    offset = symbol("i", sizes.product(shape))
    assert ravel(unravel(offset, shape), shape) == (offset if sizes.product(shape) != 1 else 0)
