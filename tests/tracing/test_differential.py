"""The graph of each idiom against the idiom itself, in value and slope, on seeded rows that take every branch."""

import numpy as np
import pytest
from idioms import COMPILED, EITHER
from specimens import close, may_be_slow

import kalmanac as km
from kalmanac.compiler.derive import evaluate
from kalmanac.tracing import function as tracing
from kalmanac.tracing.function import TracedFunction

rng = np.random.default_rng(12)
ROWS = [(rng.normal(size=3) * 1.2, rng.uniform(0.1, 7), float(k % 3)) for k in range(30)]
SPACE = km.Gaussian(np.zeros(3), std=1).space
EXAMPLES = {"t": np.array([[0.5]]), "k": np.array([[1.0]])}


def traced(idiom):
    return TracedFunction(lambda x, t, k: idiom(x, t, k), "idiom", SPACE, np.array([0.3, 0.6, 0.9]), EXAMPLES, False)


def in_python(function, x, t, k):
    with np.errstate(all="ignore"):
        return np.array(function.python(x, {"t": t, "k": k}), float).ravel()


def in_graph(view, x, t, k):
    leaves = {node.index: value for node, value in zip(view.leaves, [*x.tolist(), t, k], strict=True)}
    with np.errstate(all="ignore"):
        values, slopes = evaluate(
            view.outputs, leaves, view.constants, {view.state[i].index: {i: 1.0} for i in range(3)}
        )
    return np.array(values, float), np.array([[each.get(i, 0.0) for each in slopes] for i in range(3)], float)


@pytest.mark.parametrize("name", [*COMPILED, *EITHER])
def test_a_graph_is_its_function(name, monkeypatch):
    """With the check against Python turned off, so that it is the tracer that must be right or refuse."""
    monkeypatch.setattr(tracing, "require_agreement", lambda *_: None)
    function = traced((COMPILED | EITHER)[name])
    if not function.compiles:
        assert name in EITHER, function._failure
        return
    for x, t, k in ROWS:
        values, slopes = in_graph(function.value(), x, t, k)
        np.testing.assert_allclose(values, in_python(function, x, t, k), rtol=1e-11, atol=1e-13)
        ahead, behind = (np.array([in_python(function, x + h, t, k) for h in s * np.eye(3)]) for s in (1e-6, -1e-6))
        np.testing.assert_allclose(slopes, (ahead - behind) / 2e-6, rtol=1e-5, atol=1e-6)


def test_machine_code_is_the_same_as_python():
    """Those that do not branch, together in one sensor that has no noise."""
    # One idiom's `float(t)` leaves another's `t` in doubt, so only those that do not mind can share a function.
    alone = [
        (f, traced(lambda x, t, k, f=f: [*map(float, [*x, t, k]), *np.ravel(f(x, t, k))])) for f in COMPILED.values()
    ]
    idioms = [f for f, function in alone if function.compiles and not function._trace.conditions]
    together = lambda x, t, k: np.concatenate([np.ravel(f(x, t, k)) * 1.0 for f in idioms])
    sensor = lambda state, x, t, k: km.Gaussian(together(x + state, t, k), std=0)
    rows = sorted(ROWS, key=lambda row: row[1])
    x, t, k = map(np.array, zip(*rows, strict=True))
    _, y = km.simulate(km.Model(km.Gaussian(0.0, std=0), None, sensor), t, inputs={"x": x, "k": k}, rng=0)
    function = traced(together)
    assert len(idioms) > 90
    np.testing.assert_allclose(y, [in_python(function, *row) for row in rows], rtol=1e-10, atol=1e-12)


@may_be_slow
@pytest.mark.parametrize("where", ["on a branch", "late in the run"])
def test_what_the_tracer_cannot_see_is_caught_by_the_check(where):
    def hidden(a):
        return a if a.__class__.__name__ == "float64" else 0.0

    def sensor(x, t):
        if where == "on a branch":
            return km.Gaussian(x + hidden(x) if x > 40 else x, std=1)
        return km.Gaussian(x + np.maximum(t - 40, 0) * hidden(x), std=1)

    model = tracing.TracedModel(km.Model(km.Gaussian(1.0, std=1), None, sensor))
    assert not model.sensor(None, {"t": np.arange(100.0)[None]}).compiles


SUBSCRIPTS = {
    "array": lambda x, which: x[which],
    "list": lambda x, which: [x[0], x[1], x[2]][which],
    "compared": lambda x, which: x[0] if x[which] > 0 else x[1],
    "second axis": lambda x, which: np.outer(x, [1, 1, 1])[0 * which + which % 1, which],
    "in Python": lambda x, which: x[which] * len(set(x)) / 3,
}


@may_be_slow
@pytest.mark.parametrize("bad", [3, -4, 0.5])
@pytest.mark.parametrize("name", SUBSCRIPTS)
def test_a_bad_index_is_named_with_its_row(name, bad):
    model = km.Model(
        km.Gaussian([1, 2, 3], std=1), None, lambda x, which: km.Gaussian(SUBSCRIPTS[name](x, which), std=1)
    )
    km.filter(model, [1, 2, 3], inputs={"which": [0, -3, 2]})
    with pytest.raises(km.ModelError, match=r"(?s)row 2.*ind(ex|ices)"):
        km.filter(model, [1, 2, 3], inputs={"which": [0, 1, bad]})


@pytest.mark.parametrize("size", [np.linalg.norm, lambda v: np.hypot(v[0], v[1])], ids=["norm", "hypot"])
def test_a_length_times_its_vector_is_level_at_rest(size):
    close(in_graph(traced(lambda x, t, k: x * size(x)).value(), np.zeros(3), 1.0, 1.0)[1], np.zeros((3, 3)))
