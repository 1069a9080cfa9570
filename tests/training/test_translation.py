"""Translated functions against the same functions in Python."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy import float32

from sktabembed._training.compiled.machine import Floats, codes, compile_kernel, random_bits

LIMIT = 7


def divide(a: int, b: int) -> tuple[int, int]:
    return a // b, a % b


def loops(start: int, stop: int, step: int) -> int:
    total, i = 0, 99
    for i in range(start, stop, step):
        if i == 3 or (i > LIMIT and not i % 2):
            continue
        if total > 150:
            break
        for j in range(i):
            total += j > 1
        total += i
    while total > LIMIT:
        half, odd = divide(total, 2)
        total, i = half, i + odd
    return 1000 * total + i


def formulas(x: float, n: int, choice: int) -> float:
    if choice == 0:
        return min(x, n) - max(-x, 0.5) * abs(x) + n / 4
    if choice == 1:
        return math.log1p(math.exp(x)) + math.log(1 + np.sqrt(x * x)) ** n
    if choice == 2:
        return int(x) + 100 * np.floor(x) + (x >= n) + 2 * (x != n) + 4 * (x <= n)
    return n % 3 if n and 9 // n < 3 else x


def running_sums(values: Floats, n: int) -> float32:
    for i in range(1, n):
        values[i] += values[i - 1]
    return values[n - 1]


def narrow_integers(signed: int, unsigned: int) -> int:
    return codes(signed, 1)[0] * random_bits(unsigned, 0)[1]


def is_within_one(x: float) -> int:
    return (x < 1) + (x > -1) + (x == x)


COMPILED = {function: compile_kernel(function) for function in (loops, formulas)}


@given(st.integers(-20, 30), st.integers(-20, 30), st.integers(-4, 4).filter(bool))
def test_loops_run_as_in_python(start, stop, step):
    assert COMPILED[loops](start, stop, step) == loops(start, stop, step)


@given(st.floats(-9, 9, allow_subnormal=False), st.integers(0, 5), st.integers(0, 3))
def test_formulas_give_what_python_gives(x, n, choice):
    assert COMPILED[formulas](x, n, choice) == pytest.approx(formulas(x, n, choice))


def test_a_loop_reads_what_its_last_turn_wrote():
    values = np.arange(100, dtype="f4")
    assert compile_kernel(running_sums)(values.ctypes.data, 100) == 4950
    np.testing.assert_array_equal(values, np.arange(100).cumsum())


def test_codes_have_a_sign_and_random_bits_have_none():
    signed, unsigned = np.array([5, -2], "i4"), np.array([5, 60_000], "u2")
    assert compile_kernel(narrow_integers)(signed.ctypes.data, unsigned.ctypes.data) == -120_000


def test_nan_fails_every_comparison():
    assert [compile_kernel(is_within_one)(x) for x in (0.0, math.inf, math.nan)] == [3, 2, 0]


def changes_type(x: float) -> float:
    total = 0
    total += x
    return total


def makes_a_list(x: float) -> float:
    return [x][0]


def chains(x: float) -> int:
    return 0 < x < 1


def shifts(n: int) -> int:
    return n << 1


def may_return_nothing(x: float) -> float:  # noqa: RET503
    if x:
        return x


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (changes_type, "total is i64, and cannot be double"),
        (makes_a_list, r"cannot hold `\[x\]`"),
        (chains, "cannot hold `0 < x < 1`"),
        (shifts, "no LShift"),
        (may_return_nothing, "must end by returning"),
    ],
)
def test_what_would_not_run_as_in_python_is_refused(function, message):
    with pytest.raises(TypeError, match=message):
        compile_kernel(function)
