"""The compiled step's matrix products against NumPy's."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from sktabembed._training.compiled.machine import compile_kernel, floats
from sktabembed._training.compiled.products import product, transpose


@compile_kernel
def multiply(a: int, b: int, bias: int, out: int, n: int, width: int, depth: int, t: int) -> None:
    product(floats(a, 0), floats(b, 0), floats(bias, 0), floats(out, 0), (n, width, depth), t)


flip = compile_kernel(transpose)


@settings(max_examples=300)
@given(st.integers(1, 30), st.integers(1, 150), st.integers(0, 600), st.booleans())
def test_a_product_is_exact_on_small_integers_and_writes_nothing_else(n, width, depth, transposed):
    rng = np.random.default_rng(0)
    a, b, bias = (rng.integers(-9, 9, s).astype("f4") for s in [(n, depth), (depth, width), width])
    framed, left = np.full((n + 2, width), np.nan, dtype="f4"), a.T.copy() if transposed else a
    addresses = (array.ctypes.data for array in (left, b, bias, framed[1:]))
    multiply(*addresses, n, width, depth, transposed)
    np.testing.assert_array_equal(framed[1:-1], bias + a @ b)
    assert np.isnan(framed[[0, -1]]).all()


@given(st.integers(1, 40), st.integers(1, 40))
def test_a_matrix_is_transposed(n_rows, width):
    a = np.arange(n_rows * width, dtype="f4").reshape(n_rows, width)
    framed = np.full((width + 2, n_rows), np.nan, dtype="f4")
    flip(a.ctypes.data, framed[1:].ctypes.data, n_rows, width)
    np.testing.assert_array_equal(framed[1:-1], a.T)
    assert np.isnan(framed[[0, -1]]).all()
