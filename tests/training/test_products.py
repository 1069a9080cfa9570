"""The compiled step's matrix products, by tiles and by BLAS, against NumPy's."""

import numba
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from sktabembed._training.compiled.products import A_B, A_BT, AT_B, product


@numba.njit
def multiply(a, b, out, form, max_product):
    product(a, b, out, form, max_product)


@settings(max_examples=300)
@given(
    shape=st.tuples(*[st.integers(1, 70)] * 3),
    form=st.sampled_from([A_B, AT_B, A_BT]),
    max_product=st.sampled_from([0, 20_000]),
)
def test_a_product_is_exact_on_small_integers_and_writes_nothing_else(shape, form, max_product):
    (n_rows, depth, width), rng = shape, np.random.default_rng(0)
    a, b = (rng.integers(-9, 9, size).astype("f4") for size in [(n_rows, depth), (depth, width)])
    framed = np.full((n_rows + 2, width), np.nan, dtype="f4")
    left, right = a.T.copy() if form == AT_B else a, b.T.copy() if form == A_BT else b
    multiply(left, right, framed[1:-1], form, max_product)
    np.testing.assert_array_equal(framed[1:-1], a @ b)
    assert np.isnan(framed[[0, -1]]).all()
