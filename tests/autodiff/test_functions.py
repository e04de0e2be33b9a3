"""Holds every registered function, on each of its samples, to NumPy and to finite differences."""

import inspect
import operator
import re
import runpy
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import msgflux as mf
from msgflux.autodiff import RecordedGraph
from msgflux.autodiff._dispatch import FUNCTIONS, implements, numpy_name
from msgflux.errors import GradientError, UsageError
from tests.support.samples import CASES, is_array, members

STEP = 1e-6
# The samples whose shapes depend on their data.
NEED_VALUES = {
    "_operator.getitem-5",
    "np.argwhere-0",
    "np.flatnonzero-0",
    "np.nonzero-0",
    "np.where-3",
}
FOUND_BY_FIRST_ARGUMENT = {np.full_like, np.pad, operator.iadd, operator.setitem}


def over(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


every_case = over(CASES)
float_cases = over([case for case in CASES if case.floats(*case.inputs())])


def is_reordered(function):
    """Whether it may add its terms in another order than NumPy. The rest must match exactly."""
    homes = ("_products", "_einsum", "_linalg", "_covariance")
    return function is operator.iadd or any(h in FUNCTIONS[function].__module__ for h in homes)


def like(values, generator):
    return [generator.normal(size=value.shape).astype(value.dtype) for value in values]


def inner(left, right):
    return sum(np.sum(a * b) for a, b in zip(left, right, strict=True))


def assert_close(found, expected, tolerance):
    for a, b in zip(found, expected, strict=True):
        scale = tolerance * max(1, np.max(np.abs(b), initial=0))
        np.testing.assert_allclose(a, b, rtol=0, atol=scale, equal_nan=False, strict=True)


def assert_identical(found, expected):
    for a, b in zip(found, expected, strict=True):
        a, b = np.asarray(a), np.asarray(b)
        assert (a.shape, a.dtype, a.tobytes()) == (b.shape, b.dtype, b.tobytes())


def check_derivatives(f, inputs, order, generator):
    tangents = like(inputs, generator)
    outputs, pushed = mf.jvp(f, inputs, tangents)
    cotangents = like(outputs, generator)
    pulled = mf.vjp(f, *inputs)[1](cotangents)

    above, below = (
        f(*(np.asarray(x + step * t) for x, t in zip(inputs, tangents, strict=True)))
        for step in (STEP, -STEP)
    )
    differences = [(a - b) / (2 * STEP) for a, b in zip(above, below, strict=True)]
    assert_close(pushed, differences, 1e-6)
    reverse = inner(pulled, tangents)
    assert reverse == pytest.approx(inner(cotangents, differences), rel=1e-5, abs=1e-6)
    assert reverse == pytest.approx(inner(cotangents, pushed), rel=1e-10, abs=1e-10)

    if order > 1:
        n = len(inputs)

        def forward(*args):
            return mf.jvp(f, args[:n], args[n:])[1]

        def backward(*args):
            return list(mf.vjp(f, *args[:n])[1](list(args[n:])))

        check_derivatives(forward, inputs + tangents, order - 1, generator)
        check_derivatives(backward, inputs + cotangents, order - 1, generator)


@every_case
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_value_and_dtype_are_numpys(case, dtype):
    inputs = case.inputs(dtype)
    expected, found = case(*inputs), case(*map(mf.tensor, inputs))
    if isinstance(expected, tuple | list):
        assert isinstance(found, tuple) == isinstance(expected, tuple)
        assert getattr(found, "_fields", None) == getattr(expected, "_fields", None)
    for a, b in zip(members(found), members(expected), strict=True):
        if not is_array(b):
            assert a == b
        elif b.dtype.kind == "f" and is_reordered(case.function):
            assert_close([a.value()], [b], 20 * np.finfo(dtype).eps)
        else:
            np.testing.assert_array_equal(a.value(), b, strict=True)


@float_cases
def test_both_modes_match_finite_differences_and_each_other_to_second_order(case):
    check_derivatives(case.floats, case.inputs(), 2, case.generator(1))


@float_cases
def test_float32_inputs_have_float32_derivatives(case):
    def derivatives(dtype):
        inputs, generator = case.inputs(dtype), case.generator(1)
        outputs, pushed = mf.jvp(case.floats, inputs, like(inputs, generator))
        assert [t.dtype for t in pushed] == [y.dtype for y in outputs]
        pulled = mf.vjp(case.floats, *inputs)[1](like(outputs, generator))
        assert {g.dtype for g in pulled} == {np.dtype(dtype)}
        return [np.asarray(d, np.float64) for d in (*pushed, *pulled)]

    assert_close(derivatives(np.float32), derivatives(np.float64), 1e-4)


@every_case
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_lazy_equals_eager_bit_for_bit(case, dtype):
    def run(lazy):
        inputs = [mf.tensor(x, requires_grad=True) for x in case.inputs(dtype)]
        with mf.Tape(grad=True, lazy=lazy) as tape:
            # Scaled, so that the function's operands are themselves pending.
            results = members(case(*(x * 1 for x in inputs)))
        tensors = [y for y in results if isinstance(y, mf.Tensor)]
        inferred = [(y.shape, y.dtype) for y in tensors]
        values = [y.value() for y in tensors]
        assert inferred == [(value.shape, value.dtype) for value in values]
        for y, seed in zip(tensors, like(values, case.generator(1)), strict=True):
            if y.requires_grad:
                tape.backward(y, seed)
        return values + [x.grad for x in inputs if x.grad is not None]

    assert_identical(run(lazy=True), run(lazy=False))


@every_case
def test_tracing_needs_no_values_and_the_derivative_can_be_transposed(case):
    def arrays(*inputs):
        return [y for y in members(case(*inputs)) if is_array(y)] or inputs[:1]

    inputs = case.inputs()
    if case.name in NEED_VALUES:
        with pytest.raises(GradientError, match="being traced"):
            RecordedGraph.from_function(arrays, *inputs)
        return
    graph = RecordedGraph.from_function(arrays, *inputs)
    assert_identical(graph(*inputs), arrays(*map(mf.tensor, inputs)))
    if case.floats(*inputs):
        outputs, pull = mf.vjp(case.floats, *inputs)
        cotangents = like(outputs, case.generator(1))
        reverse = RecordedGraph.from_function(case.floats, *inputs).linearize().transpose()
        assert_close(map(np.asarray, reverse(*inputs, *cotangents)), pull(cotangents), 1e-10)


@over([case for case in CASES if len(case.inputs()) > 1])
def test_any_input_may_be_an_array_and_the_result_does_not_share_its_memory(case):
    inputs = case.inputs()
    expected = members(case(*map(mf.tensor, inputs)))
    for array in inputs[case.function in FOUND_BY_FIRST_ARGUMENT :]:
        results = members(case(*(x if x is array else mf.tensor(x) for x in inputs)))
        for result, wanted in zip(results, expected, strict=True):
            np.testing.assert_allclose(np.asarray(result), np.asarray(wanted), 1e-12, strict=True)
            if isinstance(result, mf.Tensor):
                assert not np.shares_memory(result.value(), array)
        assert array.flags.writeable


def test_the_checks_catch_a_rule_that_is_wrong_only_at_second_order():
    def square(x):
        return [2 * x * x.detach() - x.detach() ** 2 if isinstance(x, mf.Tensor) else x * x]

    inputs, generator = [np.array([0.5, 2.0])], np.random.default_rng(0)
    check_derivatives(square, inputs, 1, generator)
    with pytest.raises(AssertionError):
        check_derivatives(square, inputs, 2, generator)


def test_a_function_cannot_be_registered_without_samples():
    with pytest.raises(UsageError, match=r"np\.unique cannot be registered without sample"):
        implements(np.unique)
    assert np.unique not in FUNCTIONS


def test_at_least_130_names_outside_linalg():
    names = {numpy_name(function) for function in FUNCTIONS}
    assert len({name for name in names if name.startswith("np.") and "linalg" not in name}) >= 130


def test_the_manual_lists_the_registered_functions():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "numpy_table.py"))
    page = script["PAGE"].read_text(encoding="utf-8")
    assert page == script["updated"](page), "Run: python scripts/numpy_table.py"


def test_the_manual_names_only_arguments_that_numpy_has():
    page = (Path(__file__).parents[2] / "docs" / "reference" / "numpy.md").read_text("utf-8")
    rows = re.findall(r"^\| `([\w.]+)` \| `(.*)` \| (?:yes|no) \|$", page, re.MULTILINE)
    assert len(rows) > 100
    for name, arguments in rows:
        with suppress(ValueError):  # older versions of NumPy give no signature for some
            theirs = inspect.signature(operator.attrgetter(name)(np)).parameters
            # NumPy is free to rename those that can be given only by position.
            unnamed = sum(one.kind is one.POSITIONAL_ONLY for one in theirs.values())
            ours = {one for one in arguments.split(", ")[unnamed:] if not one.startswith("*")}
            assert ours <= set(theirs) or name == "einsum", name
