"""What only compiled code gets wrong: Triton's analyses, the width of its arguments, and the tensor cores' rounding."""

import numpy as np
import pytest
from programs import program_of

import irtool
from irtool.ir import DType, pd, prim

pytestmark = pytest.mark.triton
LOWEST, TINY = np.finfo("float32").min, np.float32(1e-40)


def on_gpu(body, dynamic=(), **feeds):
    return list(irtool.build(program_of(body, feeds, dynamic), "triton", device="cuda")(feeds).values())


@pytest.mark.parametrize("dtype", [DType.i32, DType.i64])
@pytest.mark.parametrize("divisor", [8, -8, 3])
@pytest.mark.parametrize("start", [-65536, -(2**31)])
def test_a_range_below_zero_is_divided_as_in_python(gpu, dtype, divisor, start):
    def body(zeros):
        numbers = prim.iota(shape=zeros.shape, axis=0, dtype=dtype) + start
        return zeros + numbers % divisor, zeros + numbers // divisor

    numbers = np.arange(start, start + 131072)
    rest, quotient = on_gpu(body, zeros=np.zeros(len(numbers), dtype.value))
    np.testing.assert_array_equal(rest, numbers % divisor)
    np.testing.assert_array_equal(quotient, numbers // divisor)


@pytest.mark.parametrize(
    "formula",
    [lambda n: n * 10**8, lambda n: n * -(2**40) + 5, lambda n: (n + 2**31) // 7 * n, lambda n: n + 2**31 - 2],
)
def test_int64_arithmetic_on_a_size_is_wide(gpu, formula):
    (y,) = on_gpu(lambda x: x + formula(pd.cast(pd.shape(x), dtype=DType.i64)), [30], x=np.arange(30))
    np.testing.assert_array_equal(y, np.arange(30) + formula(30))


def test_subnormals_are_not_zero(gpu):
    x = np.float32([TINY, -TINY])
    results = on_gpu(lambda x: (pd.floor(x), pd.ceil(x), pd.log(pd.abs(x)), x % 1.0), x=x)
    for actual, expected in zip(results, (np.floor(x), np.ceil(x), np.log(np.abs(x)), x % 1), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-6)


@pytest.mark.parametrize("is_left", [True, False])
def test_a_product_takes_the_lowest_float(gpu, is_left):
    mask, weights = np.ones((40, 40), "float32"), np.eye(40, dtype="float32") / 2
    mask[3, 5] = LOWEST
    (y,) = on_gpu(pd.matmul, a=mask if is_left else weights, b=weights if is_left else mask)
    np.testing.assert_allclose(y, mask / 2, rtol=1e-6)


def test_attention_takes_the_lowest_float(gpu):
    q, k, v = np.zeros((3, 1, 32, 16), "float32")
    k[0, 1, 2] = v[0, 4, 5] = LOWEST
    (y,) = on_gpu(lambda q, k, v: pd.matmul(pd.softmax(pd.matmul(q, k, transpose_y=True)), v), q=q, k=k, v=v)
    np.testing.assert_allclose(y, np.broadcast_to(v.mean(1), y.shape), rtol=1e-6)
