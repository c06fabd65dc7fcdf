"""The compiler against NumPy, and the checks at the edge of generated code."""

import math
import pickle
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kalmanac.compiler.derive import evaluate
from kalmanac.compiler.entry import REFUSED
from kalmanac.compiler.graph import INT, Graph, call, total
from kalmanac.compiler.jit import compile_program
from kalmanac.compiler.program import Program
from kalmanac.compiler.threads import parallel_map, shares
from kalmanac.compiler.trace import explore, merge_arrays, symbols

UNARY = [
    *[np.sin, np.cos, np.tanh, np.arctan, np.arcsinh, np.abs, np.negative, np.square, np.floor, np.sign, np.cbrt],
    lambda x: np.exp(np.sin(x)),
    lambda x: np.log(1 + x * x),
    lambda x: np.sqrt(2 + np.cos(x)),
    lambda x: (1.5 + np.sin(x)) ** 2.3,
    lambda x: (2 + np.cos(x)) ** -1.5,
    lambda x: np.clip(x, -0.4, 0.7),
    lambda x: x % 0.77,
    lambda x: x * 0 + 1,
    lambda x: 2 * x if x > 0.1 else x**3,
]
BINARY = [
    *[np.add, np.subtract, np.multiply, np.minimum, np.maximum, np.logaddexp],
    lambda a, b: a / (2 + np.sin(b)),
    lambda a, b: np.arctan2(a, b + 0.123),
    lambda a, b: np.hypot(a + 0.321, b),
    lambda a, b: np.where((a < b - 0.01) | (b > 1.1), a, -b),
]


def random_function(rng, depth=4):
    if depth == 0:
        index, constant = rng.integers(3), rng.normal()
        return (lambda x: x[index]) if rng.random() < 0.85 else (lambda x: constant)
    table = UNARY if rng.random() < 0.45 else BINARY
    operation, parts = table[rng.integers(len(table))], [random_function(rng, depth - 1) for _ in range(2)]
    return lambda x: operation(*[part(x) for part in parts[: 1 if table is UNARY else 2]])


def run_compiled(body, inputs, outputs, width):
    """`body` of each row of `inputs`, with `width` rows to a SIMD value."""
    p = Program()
    given, results = p.array("x", ("n", inputs.shape[1], width)), p.array("y", ("n", outputs, width), writable=True)
    for k in p.loop(p.size("n")):
        for i, value in enumerate(body([given.at(k, i).load(width) for i in range(inputs.shape[1])])):
            results.at(k, i).store(value, width)
    out = np.empty((len(inputs) // width, outputs, width))
    assert compile_program(p)(inputs.reshape(-1, width, inputs.shape[1]).transpose(0, 2, 1).copy(), out) is None
    return out.transpose(0, 2, 1).reshape(-1, outputs)


@pytest.mark.parametrize("seed", range(60))
def test_a_random_expression_and_its_gradient_match_numpy(seed):
    rng, graph = np.random.default_rng(seed), Graph(abstract=True)
    function, points, x = random_function(rng), rng.normal(size=(24, 3)), symbols(graph, (3,))
    outputs = explore(graph, lambda: np.array([function(x)], object), merge_arrays).tolist()
    outputs, x, graph = pickle.loads(pickle.dumps((outputs, list(x), graph)))

    def body(values):
        leaves = {node.index: value for node, value in zip(x, values, strict=True)}
        (value,), (tangent,) = evaluate(outputs, leaves, graph.constants, {x[i].index: {i: 1.0} for i in range(3)})
        return [value, *(tangent.get(i, 0.0) for i in range(3))]

    found = run_compiled(body, points, 4, width=4 if seed % 2 else 1)
    np.testing.assert_allclose(found[:, 0], [function(point) for point in points], rtol=1e-9, atol=1e-12)
    slopes = [[(function(point + h) - function(point - h)) / 2e-6 for h in 1e-6 * np.eye(3)] for point in points]
    finite = np.isfinite(found[:, 1:])  # a cube root has no slope at zero
    np.testing.assert_allclose(found[:, 1:][finite], np.array(slopes)[finite], rtol=1e-4, atol=1e-6)


SPECIAL = [0.0, 1.0, -1.0, np.inf, -np.inf, np.nan, 5e-324, math.pi]
RNG = np.random.default_rng(0)
WIDE = RNG.normal(size=20_000) * 10 ** RNG.uniform(-8, 12, 20_000)


@pytest.mark.parametrize("width", [1, 4])
@pytest.mark.parametrize(
    ("name", "reference", "arguments"),
    [
        ("sin", np.sin, [np.r_[WIDE, SPECIAL]]),
        ("cos", np.cos, [np.r_[WIDE, SPECIAL]]),
        ("exp", np.exp, [np.r_[RNG.uniform(-760, 720, 20_000), SPECIAL]]),
        ("log", np.log, [np.r_[10 ** RNG.uniform(-320, 308, 10_000), RNG.uniform(0, 2, 10_000), SPECIAL]]),
        ("atan2", np.arctan2, [np.r_[WIDE, 0, 0, 1, np.nan], np.r_[RNG.permutation(WIDE), 0, -1, 0, 1]]),
    ],
)
def test_elementary_functions_are_good_to_a_few_units_in_the_last_place(name, reference, arguments, width):
    found = run_compiled(lambda x: [call(name, *x)], np.column_stack(arguments), 1, width)[:, 0]
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(found, reference(*arguments), rtol=1e-15, atol=1e-323)


def test_functions_that_differ_only_in_their_numbers_have_one_structure():
    def structure(a, b):
        graph = Graph(abstract=True)
        np.sin(a * graph.symbol()) ** 2 + b
        return graph.structure

    assert structure(2.0, 3.0) == structure(-0.1, 1e9) != structure(2.0, 0.0)


@pytest.fixture(scope="module")
def row_sums():
    p = Program()
    out, x, offset = p.array("out", ("rows",), writable=True), p.array("x", ("rows", 3)), p.number(INT)
    for k in p.loop(p.size("rows")):
        out[k] = total(x[k].read()) + offset
    return compile_program(p)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(
    shape=st.lists(st.integers(0, 4), max_size=3) | st.tuples(st.integers(0, 4), st.just(3)),
    rows=st.integers(0, 4),
    dtype=st.sampled_from(["f8", "f8", "f8", ">f8", "f4", "i8", "c8", "m8[s]", "O"]),
    view=st.sampled_from([lambda x: x, np.flip, np.asfortranarray, np.ma.array, lambda x: x.tolist()]),
    writable=st.booleans(),
)
def test_a_kernel_runs_only_on_arrays_that_it_can_read(row_sums, shape, rows, dtype, view, writable):
    x, out = view(np.arange(math.prod(shape)).reshape(shape).astype(dtype)), np.full(2 * rows, -7.0)
    out.flags.writeable = writable
    outcome = row_sums(out[::2], x, 1)
    if outcome is None:
        assert writable and x.dtype == np.float64 and x.shape in ((rows, 3), (1, 3))
        np.testing.assert_array_equal(out[::2], np.broadcast_to(x.sum(axis=1) + 1, rows))
    else:
        assert outcome == REFUSED and (out == -7).all()
    assert (out[1::2] == -7).all()


def test_a_kernel_refuses_misaligned_memory_and_wrong_scalars(row_sums):
    x, out = np.ones((2, 3)), np.zeros(2)
    misaligned = np.zeros(49, np.uint8)[1:].view(float).reshape(2, 3)
    for arguments in [(out, misaligned, 1), (out, x, 1.0), (out, x, 2**70), (out, x), (out, x, 1, 1)]:
        assert row_sums(*arguments) == REFUSED
    assert row_sums(out, x[::-1], 1) is None and (out == 4).all()


def test_a_vector_must_be_packed_and_whole():
    p = Program()
    out, x = p.vector("out", "rows", writable=True), p.vector("x", "rows")
    for k in p.loop(p.size("rows")):
        out[k] = 2 * x[k]
    double, result = compile_program(p), np.zeros(3)
    assert double(result, np.arange(3.0)) is None and result.tolist() == [0, 2, 4]
    for wrong in (np.arange(6.0)[::2], np.arange(3.0)[::-1], np.ones(1), np.broadcast_to(1.0, 3)):
        assert double(result, wrong) == REFUSED


def test_divisions_by_one_divisor_are_exact_even_if_one_feeds_another():
    p = Program()
    (a, b, c), out = p.array("x", (3,)).read(), p.result(4)
    quotients = lambda a, b, c: [a / c, b / c, (a / c + b) / c, (b / c - 1) / c]
    out.write(quotients(a, b, c))
    assert compile_program(p)(np.array([1.1, 2.3, 0.7])).tolist() == quotients(1.1, 2.3, 0.7)


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_threads_keep_the_order_of_results_and_of_errors(threads, monkeypatch):
    monkeypatch.setenv("KALMANAC_THREADS", str(threads))
    ranges = shares(1000, 3, 40, threads)
    assert [k for part in parallel_map(lambda ends: range(*ends), ranges) for k in part] == list(range(1000))

    def fail_from_the_eighth(k):
        time.sleep(0.01 * (k == 7))
        if k >= 7:
            raise IndexError(k)

    with pytest.raises(IndexError, match=r"^7$"):
        parallel_map(fail_from_the_eighth, range(50))
