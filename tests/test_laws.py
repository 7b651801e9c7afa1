"""What holds of every program: random ones keep their meaning through text, passes and both backends."""

import itertools

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from interpreting import at_gpu_tiles

import irtool
from irtool.backends.triton.backend import make_plan
from irtool.backends.triton.compiler import compile_kernels
from irtool.backends.triton.target import H100
from irtool.ir import DType, Program, TensorType, parse, pd, sizes, verify
from irtool.ir.builtin import FUSION
from irtool.ir.rebuild import bind_inputs, rebuild
from irtool.passes import pattern, rewrite, run_passes
from irtool.testing import Case, LegacyCase, assert_same, check_pass, legacy_programs, programs

OPTIONAL = [
    "dce", "cse", "canonicalize", "fold-shapes", "fold-constants", "channels-last", "fold-batch-norm", "fuse-attention",
    "lay-out-weights", "lower-scatter", "split-reductions{longest=4}",
]  # fmt: skip
ANY = programs()
TRAINING = programs(training=True, dtypes=[DType.f64], most_ops=3)
FLOAT = {"dtypes": [DType.f32], "most_ops": 3}
# Each makes often what the general strategy makes seldom. Equal sizes hide a wrong axis from the verifier.
THEMES = {
    "views": programs(ops="transpose transpose slice along_rows reshape", shapes=[(3, 3, 3), (2, 2, 2, 2)]),
    "images": programs(ops="convolution pool", shapes=[(1, 10, 4, 5), (2, 12, 3, 3), (2, 3, 6, 5)], **FLOAT),
    "rows": programs(ops="reduce along_rows long_scan", shapes=[(2, 2100), (150, 5), (3, 7)], non_finite=True, **FLOAT),
    "extremes": programs(ops="reduce row_max pad", shapes=[(30, 3), (9, 2, 5)], non_finite=True, **FLOAT),
    "products": programs(ops="matmul attention", shapes=[(2, 19, 16), (1, 2, 33, 8), (3, 1100)], **FLOAT),
    "integers": programs(ops="divide pad gather concat", dtypes=[DType.i32, DType.i64], shapes=[(5, 7)], most_ops=3),
    "regions": programs(ops="control_flow twins", shapes=[(2, 3)], **FLOAT),
}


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


@given(ANY, st.sampled_from(["", "decompose", "kernels"]))
def test_text_reads_back_exactly(case, passes):
    text = str(after(passes, case))
    assert str(parse(text)) == text


@pytest.mark.parametrize("suffix", [".json", ".pdmodel"])
@scaled(1 / 2)
@given(case=programs(control_flow=False) | legacy_programs(most_ops=3).map(LegacyCase.translated))
def test_paddles_formats_read_back_with_the_same_meaning(suffix, tmp_path_factory, case):
    """Once a program is in Paddle's own ops, a further round trip changes no bit of its results."""
    assume(not case.program.updates)
    program, results = case.program, []
    for _ in range(2):
        irtool.save(program, path := tmp_path_factory.mktemp("saved") / f"model{suffix}")
        results.append(irtool.build(program := irtool.load(path))(case.feeds))
    assert_same(results[0], case.evaluate())
    np.testing.assert_equal(*results)


@given(ANY)
def test_inferred_types_are_those_of_the_arrays(case):
    symbols = bind_inputs(case.program, {name: array.shape for name, array in case.feeds.items()})
    for value, array in zip(case.program.body.outputs, case.evaluate().values()):
        assert array.dtype == value.dtype.value
        assert 0 in symbols.values() or array.shape == tuple(sizes.evaluate(size, symbols) for size in value.shape)


@pytest.mark.parametrize("name", [*OPTIONAL, "fuse", "fuse{most_ops=2}", "kernels"])
def test_each_pass_keeps_meaning(name):
    check_pass(["decompose", name], examples=settings().max_examples // 3)


@given(ANY, st.lists(st.sampled_from([*OPTIONAL, "decompose", "fuse", "plan-buffers"]), max_size=8))
def test_any_order_of_passes_keeps_meaning(case, passes):
    assert_same(Case(after(passes, case), case.feeds).evaluate(), case.evaluate())


def check_after_each(passes, case):
    program, expected = rebuild(case.program), case.evaluate()
    for name in passes:
        run_passes(program, name)
        assert_same(Case(program, case.feeds).evaluate(), expected)


@pytest.mark.parametrize("theme", THEMES)
@scaled(1 / 2)
@given(data=st.data())
def test_all_passes_in_any_order_keep_meaning(theme, data):
    check_after_each(["decompose", *data.draw(st.permutations(OPTIONAL)), "kernels"], data.draw(THEMES[theme]))


@scaled(1 / 4)
@given(TRAINING, st.permutations([*OPTIONAL, "decompose", "fuse"]))
def test_passes_in_any_order_keep_what_training_stores(case, passes):
    check_after_each(passes, case)


def test_a_wrong_pass_is_caught():
    @pattern(pd.subtract)
    def add_instead(x, y):
        return pd.add(x, y)

    with pytest.raises((AssertionError, ExceptionGroup)):
        check_pass(lambda program: rewrite(program, [add_instead]), examples=200)


@given(ANY)
def test_numpy_backend_agrees_with_the_primitives(case):
    assert_same(irtool.build(case.program)(case.feeds), case.evaluate())


def check_at_gpu_tile_sizes(case):
    """The interpreter checks every access against the bounds of its buffer."""
    assert_same(at_gpu_tiles(case.program)(case.feeds), irtool.build(case.program)(case.feeds))


@pytest.mark.triton
@scaled(1 / 2)
@given(programs(largest_size=37, non_finite=True, most_ops=5))
def test_triton_agrees_with_numpy_at_gpu_tile_sizes(case):
    check_at_gpu_tile_sizes(case)


@pytest.mark.triton
@pytest.mark.parametrize("theme", THEMES)
@scaled(1 / 3)
@given(data=st.data())
def test_each_template_agrees_with_numpy(theme, data):
    check_at_gpu_tile_sizes(data.draw(THEMES[theme]))


@pytest.mark.triton
@scaled(1 / 3)
@given(programs(dtypes=[DType.f16], ops="divide arithmetic", shapes=[(4, 9)], most_ops=3))
def test_triton_rounds_half_precision_arithmetic_exactly(case):
    np.testing.assert_equal(irtool.build(case.program, "triton")(case.feeds), case.evaluate())


@pytest.mark.triton
@scaled(1 / 2)
@given(programs(dtypes=[DType.f16], most_ops=3))
def test_triton_agrees_with_numpy_in_half_precision(case):
    assert_same(irtool.build(case.program, "triton")(case.feeds), irtool.build(case.program)(case.feeds))


@pytest.mark.triton
@pytest.mark.parametrize(
    "focus",
    [{}, {"ops": "long_scan reduce divide divide", "shapes": [(3, 50)], "dtypes": [DType.u8]}],
    ids=["any", "sums"],
)
@scaled(1 / 3)
@given(data=st.data())
def test_triton_agrees_with_numpy_on_small_integers(focus, data):
    """They wrap around."""
    case = data.draw(programs(most_ops=4, **{"dtypes": [DType.u8, DType.i8, DType.i16]} | focus))
    assert_same(irtool.build(case.program, "triton")(case.feeds), case.evaluate())


@pytest.mark.triton
@scaled(1 / 4)
@given(TRAINING)
def test_triton_trains_as_numpy_does(case):
    assert_same(case.run(irtool.build(case.program, "triton")), case.evaluate())


@pytest.mark.triton
def test_random_programs_compile_without_spills():
    kernels = set()

    @scaled(1 / 2)
    @given(programs(largest_size=37, most_ops=5, dtypes=[DType.f32, DType.f16, DType.f64, DType.i64]))
    def collect(case):
        kernels.update(make_plan(rebuild(case.program), H100).kernels)

    collect()
    binaries = compile_kernels(list(kernels), H100)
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


def test_a_pass_need_not_allow_for_an_unknown_size_of_zero():
    def reversed_tail(x):
        return {"y": pd.strided_slice(x, [-1], [0], [-1], axes=[0])}

    def doubled_rows(program):
        with program.builder():
            program.set_outputs({"y": pd.concat([program.outputs["y"]] * 2, 1)})

    program = Program.build({"x": TensorType(DType.f32, (sizes.symbol("n"), 2))}, reversed_tail)
    empty = st.just(Case(program, {"x": np.zeros((0, 2), "float32")}))
    check_pass("decompose", empty)
    with pytest.raises(AssertionError):
        check_pass(["decompose", doubled_rows], empty)
