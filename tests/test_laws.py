"""What holds of every program: random ones keep their meaning through text, passes and both backends."""

import functools
import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import irtool
from irtool.backends.build import triton_model
from irtool.backends.triton.codegen import distinct_kernels, generate
from irtool.backends.triton.compiler import Target, compile_kernels
from irtool.backends.triton.interpreter import Interpreter
from irtool.ir import DType, parse, pd, sizes, verify
from irtool.ir.builtin import FUSION
from irtool.ir.rebuild import bind_inputs, rebuild
from irtool.passes import pattern, rewrite, run_passes
from irtool.testing import Case, assert_same, check_pass, legacy_programs, programs

OPTIONAL = ["dce", "cse", "canonicalize", "fold-shapes", "fold-constants", "channels-last", "fold-batch-norm"]
gpu_tiles = functools.cache(lambda: Interpreter(gpu_tiles=True))


def after(passes, case):
    run_passes(program := rebuild(case.program), passes)
    return program


def scaled(share):
    return settings(max_examples=int(settings().max_examples * share))


@pytest.mark.parametrize("training", [False, True])
@given(data=st.data())
def test_translation_agrees_with_a_direct_reading(training, data):
    legacy = data.draw(legacy_programs(training=training, most_ops=4 if training else 8))
    verify((case := legacy.translated()).program)
    model = irtool.build(case.program)
    for runs in 1, 2:
        assert_same(model(case.feeds), legacy.evaluate(runs))


@given(programs(), st.sampled_from(["", "decompose", "kernels"]))
def test_text_reads_back_exactly(case, passes):
    text = str(after(passes, case))
    assert str(parse(text)) == text


@given(programs())
def test_inferred_types_are_those_of_the_arrays(case):
    symbols = bind_inputs(case.program, {name: array.shape for name, array in case.feeds.items()})
    for value, array in zip(case.program.body.outputs, case.evaluate().values()):
        assert array.dtype == value.dtype.value
        assert 0 in symbols.values() or array.shape == tuple(sizes.evaluate(size, symbols) for size in value.shape)


@pytest.mark.parametrize("name", [*OPTIONAL, "fuse", "fuse{most_ops=2}", "kernels"])
def test_each_pass_keeps_meaning(name):
    check_pass(["decompose", name])


@given(programs(), st.lists(st.sampled_from([*OPTIONAL, "decompose", "fuse", "plan-buffers"]), max_size=8))
def test_any_order_of_passes_keeps_meaning(case, passes):
    assert_same(Case(after(passes, case), case.feeds).evaluate(), case.evaluate())


@scaled(1 / 4)
@given(programs(training=True, dtypes=[DType.f64], most_ops=3), st.permutations([*OPTIONAL, "decompose", "fuse"]))
def test_passes_in_any_order_keep_what_training_stores(case, passes):
    """Every pass runs on every program, and each is checked before the next."""
    program, expected = rebuild(case.program), case.evaluate()
    for name in passes:
        run_passes(program, name)
        assert_same(Case(program, case.feeds).evaluate(), expected)


def test_a_wrong_pass_is_caught():
    @pattern(pd.subtract)
    def add_instead(x, y):
        return pd.add(x, y)

    with pytest.raises((AssertionError, ExceptionGroup)):
        check_pass(lambda program: rewrite(program, [add_instead]), examples=200)


@given(programs())
def test_numpy_backend_agrees_with_the_primitives(case):
    assert_same(irtool.build(case.program)(case.feeds), case.evaluate())


@pytest.mark.triton
@given(programs(largest_size=37, non_finite=True, dtypes=[DType.f32, DType.f32, DType.f64, DType.i32, DType.i64]))
def test_triton_agrees_with_numpy_at_gpu_tile_sizes(case):
    """The interpreter checks every access against the bounds of its buffer."""
    assert_same(triton_model(case.program, gpu_tiles())(case.feeds), irtool.build(case.program)(case.feeds))


@pytest.mark.triton
@given(programs(dtypes=[DType.f16], most_ops=3))
def test_triton_agrees_with_numpy_in_half_precision(case):
    assert_same(irtool.build(case.program, "triton")(case.feeds), irtool.build(case.program)(case.feeds))


@pytest.mark.triton
@given(programs(dtypes=[DType.i8, DType.u8, DType.i16], most_ops=4))
def test_triton_agrees_with_numpy_on_small_integers(case):
    """They wrap around."""
    assert_same(irtool.build(case.program, "triton")(case.feeds), case.evaluate())


@pytest.mark.triton
@scaled(1 / 4)
@given(programs(training=True, dtypes=[DType.f64], most_ops=3))
def test_triton_trains_as_numpy_does(case):
    assert_same(case.run(irtool.build(case.program, "triton")), case.evaluate())


@pytest.mark.triton
def test_random_programs_compile_without_spills():
    calls = []

    @scaled(1 / 2)
    @given(programs(largest_size=37, dtypes=[DType.f32, DType.f16, DType.f64, DType.i64]))
    def collect(case):
        calls.extend(generate(after("kernels", case), "fp32").values())

    collect()
    binaries = compile_kernels(distinct_kernels(calls), Target.named("sm_90"))
    assert len(binaries) > 10
    assert [binary.name for binary in binaries if binary.spill_bytes] == []


@given(programs(most_ops=16))
def test_no_two_live_buffers_overlap(case):
    """Whatever an op reads must still be what was last written to its slot."""
    program, holder, slots, sources = after("kernels", case), {}, {}, {}
    for op in program.body:
        read = {source for value in op.reads() for source in sources.get(value, ())}
        for result, slot in zip(op.results, op["buffers"] or ()) if op.definition is FUSION else ():
            holder[slot], slots[result], sources[result] = result, slot, {result}
        if op.definition is not FUSION:
            sources.update(zip(op.results, itertools.repeat(read)))
        assert all(holder[slots[value]] is value for value in read)
