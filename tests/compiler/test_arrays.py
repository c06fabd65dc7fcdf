"""Indexed loads, the matrix product and interpolation against NumPy, by every route that runs them."""

import ctypes
import pickle
import shutil
import subprocess

import numpy as np
import pytest

from kalmanac.compiler.arrays import interpolate, matmul, take
from kalmanac.compiler.c import CPrinter
from kalmanac.compiler.derive import affine, evaluate
from kalmanac.compiler.graph import Graph, call, select
from kalmanac.compiler.jit import compile_program
from kalmanac.compiler.program import Lanes, Program
from kalmanac.compiler.stored import Slots

ROUTES = ["numbers", "batch", "nested", "scalar", "rows", "lanes", "lanes of constants", "c"]
RNG = np.random.default_rng(0)


def objects(values):
    return np.fromiter(values, object)


def compile_c(p, folder):
    if not shutil.which("cc"):
        pytest.skip("no C compiler")
    head = "void run(const double *constants, const double *x, double *y)"
    (folder / "f.c").write_text("\n".join(["#include <math.h>", head, "{", *CPrinter(p, False, {}).body(), "}\n"]))
    flags = ["-std=c99", "-Wall", "-Werror", "-shared", "-fPIC"]
    subprocess.run(["cc", *flags, "f.c", "-o", "f.so", "-lm"], cwd=folder, check=True)
    run = ctypes.CDLL(str(folder / "f.so")).run
    return lambda *arrays: run(*(ctypes.c_void_p(array.ctypes.data) for array in arrays))


@pytest.fixture(params=ROUTES)
def run(request, tmp_path):
    """A traced function's values at each point, and its slopes along two directions."""
    route = request.param

    def run(function, points, directions):
        graph, points = Graph(abstract=True), np.array(points, float)
        x = [graph.symbol() for _ in range(points.shape[1])]
        outputs, x, graph = pickle.loads(pickle.dumps((list(function(objects(x))), x, graph)))
        places, constants = [node.index for node in x], np.array([*graph.constants, 0.0])
        seeds = {
            i: {k: d for k, d in enumerate(each) if d} for i, each in zip(places, directions.T.tolist(), strict=True)
        }

        def body(values, constants):
            values, tangents = evaluate(outputs, dict(zip(places, values, strict=True)), constants, seeds)
            return [*values, *(tangent.get(k, 0.0) for k in range(2) for tangent in tangents)]

        found = np.empty((len(points), 3 * len(outputs)))
        if route == "batch":
            with np.errstate(all="ignore"):
                found[:] = np.transpose(np.broadcast_arrays(points[:, 0], *body(points.T, graph.constants))[1:])
        elif route in ("numbers", "nested"):
            inner = body(x, None) if route == "nested" else None
            for point, row in zip(points.tolist(), found, strict=True):
                leaves = dict(zip(places, point, strict=True))
                with np.errstate(all="ignore"):
                    row[:] = evaluate(inner, leaves, graph.constants)[0] if inner else body(point, graph.constants)
        else:
            p = Program(4 if "lanes" in route else 1)
            p.row_lanes = 4 if route == "rows" else 1
            slots, given = p.array("constants", (len(points), len(constants))), p.array("x", points.shape)
            out = p.array("y", found.shape, writable=True)
            for k in p.loop(0, len(points), p.lanes):
                rows = Lanes(k + i for i in range(p.lanes))
                own = Slots(slots.at(rows if route == "lanes of constants" else 0))
                out.at(rows).write(
                    body([1.5 * value / 1.5 if route == "c" else value for value in given.at(rows).read()], own)
                )
            kernel = compile_c(p, tmp_path) if route == "c" else compile_program(p)
            kernel(np.tile(constants, (len(points), 1)), points, found)
        return found.reshape(len(points), 3, -1).transpose(1, 0, 2)

    return run


def close(found, wanted):
    np.testing.assert_allclose(found, np.broadcast_to(wanted, np.shape(found)), rtol=1e-11, atol=1e-12)


@pytest.mark.parametrize(("n", "hidden"), [(3, 2), (19, 37)])
def test_a_network_of_constant_matrices(run, n, hidden):
    W1, W2 = RNG.normal(size=(hidden, n)) / n, RNG.normal(size=(n, hidden))
    points, directions = RNG.normal(size=(4, n)), np.array([np.eye(n)[1], RNG.normal(size=n)])
    values, *slopes = run(lambda x: matmul(W2, objects(call("tanh", z) for z in matmul(W1, x))), points, directions)
    layer = np.tanh(points @ W1.T)
    close(values, layer @ W2.T)
    close(slopes, [((1 - layer**2) * (W1 @ d)) @ W2.T for d in directions])


@pytest.mark.parametrize(
    "change", [lambda A: A, np.transpose, lambda A: A * A], ids=["plain", "transposed", "computed"]
)
def test_a_matrix_of_symbols_has_slopes_too(run, change):
    n = 18
    points, directions = RNG.normal(size=(4, n + n * n)), RNG.normal(size=(2, n + n * n))
    split = lambda z: (change(z[n:].reshape(n, n)), z[:n])
    values, *slopes = run(lambda z: matmul(*split(z)), points, directions)
    close(values, [np.matmul(*split(z)) for z in points])
    close(slopes, [[np.matmul(*split(z + 1e-30j * d)).imag * 1e30 for z in points] for d in directions])


@pytest.mark.parametrize("n", [3, 40])
def test_a_load_is_the_entry_or_nan(run, n):
    table, good, bad = RNG.normal(size=n), [0, 1, n - 1, 2], [-1, n, 0.5, np.nan, np.inf, -np.inf, 1e300, -1e18]
    points, directions = np.c_[good + bad, RNG.normal(size=(12, n))], RNG.normal(size=(2, n + 1))
    both = lambda z: [take(table, z[0]), take(z[1:], z[0]), take(z[1:] * z[1:], z[0])]
    values, *slopes = run(both, points, directions)
    entries = points[range(4), np.add(good, 1)]
    close(values[:4], np.c_[table[good], entries, entries**2])
    close(np.array(slopes)[:, :4], [np.c_[np.zeros(4), d[1:][good], 2 * entries * d[1:][good]] for d in directions])
    assert np.isnan(values[4:]).all()


@pytest.mark.parametrize("n", [3, 40])
def test_only_a_branch_not_taken_hides_a_bad_index(run, n):
    def function(z):
        entry = take(np.arange(n) + 2.0, z[0])
        return [select(entry > 0, 1.0, 2.0), select(z[0] < n, select(entry > 2, entry, 0.0), -7.0)]

    values = run(function, [[1], [n], [-1], [0]], np.zeros((2, 1)))[0]
    np.testing.assert_array_equal(values, [[1, 3], [np.nan, -7], [np.nan, np.nan], [1, 0]])


@pytest.mark.parametrize("n", [1, 2, 5, 9, 1000])
def test_interpolation_is_numpys(run, n):
    knots, levels = np.sort(RNG.normal(size=n)), RNG.normal(size=n)
    inside = RNG.uniform(knots[0], knots[-1], 40)
    x = np.r_[inside, knots[[0, n // 2, -1]], -9, 9, np.inf, -np.inf, np.nan]
    values, slopes, _ = run(lambda z: [interpolate(z[0], knots, levels)], x[:, None], np.ones((2, 1)))
    close(values[:, 0], np.interp(x, knots, levels))
    close(slopes[43:47], 0)
    if n > 1:
        close(slopes[:40, 0], (np.diff(levels) / np.diff(knots))[np.searchsorted(knots, inside) - 1])


@pytest.mark.parametrize("more", [0, 10])
def test_interpolation_with_repeated_knots_and_infinite_values(run, more):
    knots = np.r_[np.arange(-more, 0), 0, 1, 1, 2, 3, 4, 4]
    levels, x = np.r_[np.ones(more), 1, 2, 5, np.inf, np.inf, 7, 8], np.arange(-1, 5, 0.5)
    close(
        run(lambda z: [interpolate(z[0], knots, levels)], x[:, None], np.ones((2, 1)))[0].T, np.interp(x, knots, levels)
    )


def test_interpolation_in_a_table_of_symbols(run):
    knots, points, directions = np.arange(12.0), RNG.uniform(0, 11, (4, 13)), RNG.normal(size=(2, 13))
    directions[:, 0] = 0
    values, *slopes = run(lambda z: [interpolate(z[0], knots, z[1:])], points, directions)
    close(values[:, 0], [np.interp(z[0], knots, z[1:]) for z in points])
    close(np.array(slopes)[..., 0], [[np.interp(z[0], knots, d[1:]) for z in points] for d in directions])


def test_large_arrays_add_few_nodes_and_their_numbers_are_no_part_of_the_structure():
    def structure():
        graph = Graph(abstract=True)
        x = objects(graph.symbol() for _ in range(100))
        interpolate(
            matmul(RNG.normal(size=(100, 100)), x)[0], np.sort(RNG.normal(size=10_000)), RNG.normal(size=10_000)
        )
        return graph.structure

    assert structure() == structure() and len(structure()) < 500


def test_products_and_loads_are_affine_only_if_their_matrix_and_index_are_fixed():
    graph = Graph(abstract=True)
    x, which = objects(graph.symbol() for _ in range(20)), graph.symbol()
    outputs = [
        matmul(RNG.normal(size=(20, 20)), x)[0],
        take(x, which),
        take(x, x[0]),
        matmul(np.tile(x, (20, 1)), x)[0],
    ]
    assert affine(outputs, list(x), []) == [True, True, False, False]
