"""Python and NumPy as people write them: functions of a state `x` of three, a time `t` and a whole input `k` in 0 to 2.

Those in `COMPILED` must become a graph. Those in `EITHER` may run as Python, but must not become another function.
"""

import contextlib
import functools
import math
import numbers
import operator
from dataclasses import dataclass
from math import floor, sin
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

A = np.array([[2.0, 0.3, -1], [0.5, 3, 0.2], [0.1, -0.4, 1.5]])
WIDE = np.cos(np.arange(1200.0)).reshape(400, 3)
LONG = np.sin(np.arange(500.0))
PLACES = [(1.0, 2.0), (3.5, -1.0), (0.25, 4.0)]
MANY = [k * k / 7 for k in range(300)]
ORDER = np.array([2, 0, 1])
FLAGS = np.array([True, False, True])
KNOTS = np.linspace(-3, 3, 1000)
SETTINGS = SimpleNamespace(table=LONG, gain=2.5)
HELPERS = {"bend": lambda a: math.tanh(a), "table": LONG}


@dataclass
class Map:
    marks: np.ndarray

    @property
    def doubled(self):
        return 2 * self.marks

    def distance(self, x, k):
        return math.dist(x, self.marks[k])


class Constants(NamedTuple):
    gain: float
    table: np.ndarray


MAP, CONSTANTS = Map(WIDE), Constants(1.5, LONG)
COMPILED, EITHER = {}, {}


def compiled(function):
    COMPILED[function.__name__] = function
    return function


def either(function):
    EITHER[function.__name__] = function
    return function


COMPILED |= {
    # Booleans
    "booleans add as or": lambda x, t, k: 1.0 * ((t > 1) + (t > 3)),
    "boolean arrays add as or": lambda x, t, k: ((x > 0) + (x > 1)) * x,
    "booleans multiply as and": lambda x, t, k: (t > 1) * (x[0] > 0) * t,
    "builtin sum counts": lambda x, t, k: sum(a > 0 for a in x) * t,
    "np.sum counts": lambda x, t, k: [np.sum(x > 0), (x > 0).sum(), np.sum([t > 1, t > 3]), (x > 0).mean()],
    "an array of booleans counts": lambda x, t, k: np.array([t > 1, t > 3]).sum(),
    "running count": lambda x, t, k: np.cumsum(x > 0),
    "a number makes them numbers": lambda x, t, k: [0 + (t > 1) + (t > 3), 1 * (t > 1) + (t > 3), 1 - (t > 1)],
    "mixed array": lambda x, t, k: np.array([t > 1, x[0]]) + np.array([t > 3, t > 2]),
    "joined with floats": lambda x, t, k: np.concatenate([x > 0, x])[:3] + (x > 1),
    "logic": lambda x, t, k: 1.0 * np.array([~(t > 1), (t > 1) ^ (t > 3), (t > 1) | (k == 0), not t > 2]),
    "logical ufuncs": lambda x, t, k: 1.0 * np.logical_xor(np.logical_and(x, k), np.logical_not(k)),
    "any and all": lambda x, t, k: 1.0 * np.array([np.any(x > 1), (x > -1).all(), any(x > 1), np.any(k)]),
    "any along an axis": lambda x, t, k: 1.0 * np.any(np.outer(x, x) > 1, axis=0),
    "count_nonzero": lambda x, t, k: np.count_nonzero(x > 0),
    "a mask times numbers": lambda x, t, k: (x > 0) @ x,
    "and, or": lambda x, t, k: (k and t) or x[0],
    "membership": lambda x, t, k: t if k in (0, 2) else x[0],
    "chained comparison": lambda x, t, k: x[0] if 1 < t <= 4 else x[1],
    # Whole numbers and casts
    "int": lambda x, t, k: int(t) + int(-t) * x[0],
    "int of booleans": lambda x, t, k: int(t > 1) + int(t > 3),
    "round": lambda x, t, k: [round(t), round(k + 0.5), round(t, 1), np.round(30 * t, -1)],
    "round an array": lambda x, t, k: x.round(1) + np.around(x, 2) + np.trunc(3 * x),
    "floor and ceil": lambda x, t, k: [math.floor(t), math.ceil(x[0]), math.trunc(x[1]), floor(-t)],
    "floor division": lambda x, t, k: [t // 0.7, -t // 2, int(t) // 2, x[0] // -0.3],
    "remainders": lambda x, t, k: [t % -0.7, -t % 2, int(t) % 3, np.fmod(x[0], 0.3), *divmod(x[1], 0.4)],
    "astype int": lambda x, t, k: [(t / 4).astype(int), *(3 * x).astype(int)],
    "astype bool": lambda x, t, k: k.astype(bool) * t,
    "astype float": lambda x, t, k: (x > 0).astype(float) + (x > 1).astype(float),
    "dtype int": lambda x, t, k: np.array([t, x[0]], dtype=int) + np.asarray(3 * x[:2], int),
    "dtype bool": lambda x, t, k: np.array([k, t], dtype=bool) * x[0],
    "dtype float": lambda x, t, k: np.array([t > 1], float) + np.array([t > 3], dtype=np.float64),
    "numpy's number types": lambda x, t, k: np.int64(t) + np.float64(t > 1) + np.float64(t > 3),
    "is_integer": lambda x, t, k: t if (k / 2).is_integer() else x[0],
    "item and tolist": lambda x, t, k: t.item() + x.tolist()[1] + x[:1].item(),
    # Type tests
    "isscalar": lambda x, t, k: [t if np.isscalar(t) else 0.0, 0.0 if np.isscalar(x) else t],
    "isinstance float": lambda x, t, k: t if isinstance(t, float) else 0.0,
    "isinstance of several": lambda x, t, k: [t * isinstance(t, (int, float)), t * isinstance(x[0], int | float)],
    "isinstance abstract": lambda x, t, k: t * isinstance(t, numbers.Real) * isinstance(t, np.floating),
    "isinstance array": lambda x, t, k: [t * isinstance(x, np.ndarray), t * isinstance(t, np.ndarray)],
    "isinstance of constants": lambda x, t, k: t * isinstance(PLACES, list) * isinstance(MAP, Map) * isinstance(2, int),
    "type": lambda x, t, k: [t * (type(t) is np.float64), t * (type(x) is np.ndarray), t * (type(A) is np.ndarray)],
    "type of a constant": lambda x, t, k: t * (type(SETTINGS.gain) is float) * (type(PLACES) is list),
    "ndim and shape": lambda x, t, k: t * (np.ndim(t) + np.ndim(x) + np.size(t) + len(np.shape(t)) + x.shape[0]),
    "dtype": lambda x, t, k: [t * (x.dtype == float), t * (t.dtype.kind == "f"), t * ((x > 0).dtype == bool)],
    "finfo": lambda x, t, k: x * np.finfo(x.dtype).eps * 1e16,
    "hasattr": lambda x, t, k: [t * hasattr(t, "__len__"), t * hasattr(t, "dtype"), t * hasattr(t, "sin")],
    # Order and NaN
    "min and max with NaN": lambda x, t, k: [max(t, np.log(x[0])), min(t, np.log(x[0])), max(a for a in x)],
    "NaN first": lambda x, t, k: 1.0 * np.isnan([max(np.log(x[0]), t), np.maximum(t, np.nan), np.min(np.log(x))]),
    "fmin and fmax": lambda x, t, k: np.fmax(np.log(x), t) + np.fmin(t, np.log(x)),
    "nan_to_num": lambda x, t, k: np.nan_to_num(np.sqrt(x), nan=2.0),
    "heaviside and sign": lambda x, t, k: [np.heaviside(k - 1, 0.25), np.sign(k - 1), *np.sign(x)],
    "max with a key": lambda x, t, k: max(x, key=abs),
    "sorted": lambda x, t, k: sorted(x),
    "sort": lambda x, t, k: np.sort(x) + np.sort(np.outer(x, A[0]), axis=0)[0],
    "sort with NaN": lambda x, t, k: np.nan_to_num(np.sort(np.log(x))),
    "median": lambda x, t, k: [np.median(x), np.median([*x, t])],
    "argmax": lambda x, t, k: [np.argmax(x), x.argmin(), x[np.argmax(x)] ** 2, np.argmax(np.log(x))],
    "clip": lambda x, t, k: np.clip(x, -0.5, t) + x.clip(0) + np.clip(t, None, 2) + t.clip(1, 3),
    "select": lambda x, t, k: np.select([x < 0, x < 1], [x**2, t * x], default=3.0),
    "isclose": lambda x, t, k: t * np.isclose(k, 1) + np.allclose(x, 0, atol=1.5),
    "argsort": lambda x, t, k: x[np.argsort(x)] + x.argsort(),
    "searchsorted": lambda x, t, k: np.searchsorted(KNOTS, x[0]) + KNOTS.searchsorted(x[1]),
    "argsort with NaN": lambda x, t, k: np.log(x).argsort()[0] * np.any(x > 0),
    "searchsorted at a knot": lambda x, t, k: [np.searchsorted([0, 1, 1], k, side) for side in ("left", "right")],
    "sums without NaN": lambda x, t, k: [np.nansum(np.log(x)), np.nanmean([t, *np.log(x)]), np.nanprod(np.log(x))],
    "isin": lambda x, t, k: t * np.isin(k, [0, 2]) + np.array_equal([k, 1], [1, 1]),
    "ptp": lambda x, t, k: np.ptp(x),
    # Tails
    "expit": lambda x, t, k: [np.log(special.expit(-90 * t)), special.expit(k * x[0])],
    "log_expit": lambda x, t, k: [special.log_expit(-900 * t), np.log(-special.log_expit(90 * t))],
    "logit": lambda x, t, k: special.logit(special.expit(x)),
    "logaddexp": lambda x, t, k: [np.logaddexp(900 * x[0], 900 * x[1]), np.logaddexp(x[0], x[0])],
    "logaddexp of nothing": lambda x, t, k: np.exp(np.logaddexp(np.log(k), np.log(k))),
    "hypot": lambda x, t, k: [np.hypot(*(1e200 * x[:2])) / 1e200, math.hypot(*(1e-200 * x)) * 1e200],
    "sinc": lambda x, t, k: [np.sinc(k * x[0]), *np.sinc(x / 50)],
    "exact logarithms": lambda x, t, k: [np.floor(np.log10(10 ** (k + 1))), np.ceil(np.log2(2 ** (k + 29)))],
    "logarithms": lambda x, t, k: [math.log(t, 3), math.log10(t), np.log2(1 + x[0] ** 2), np.exp2(x[1])],
    "exact powers": lambda x, t, k: 1.0 * (np.exp2(k + 3) == 8 * 2**k),
    "normal tails": lambda x, t, k: [np.log(special.ndtr(-4 * t)), special.erfc(x[0]), special.xlogy(k, t)],
    # Indices
    "state by input": lambda x, t, k: x[k] ** 2,
    "state by int": lambda x, t, k: x[2 - int(k)] * x[-1 - int(k)],
    "table": lambda x, t, k: LONG[k] * x[0] + LONG[100 * k + 1] + LONG[-k - 1],
    "rows of a table": lambda x, t, k: WIDE[k] * x + WIDE[2 * k, 0] + WIDE[k][1] + A[:, k] + A[..., k],
    "two indices": lambda x, t, k: WIDE[int(50 * t), k] + A[k, -k] * x[0],
    "computed table": lambda x, t, k: (2 * LONG)[k] + np.sin(LONG)[k] + LONG.reshape(-1, 2)[k] + WIDE.T[k, 5],
    "reshaped state": lambda x, t, k: np.concatenate([x, x**2]).reshape(-1, 2)[k],
    "window": lambda x, t, k: np.r_[x, x**2][2 * k : 2 * k + 2] + LONG[3 + 2 * int(k) : 5 + 2 * int(k)],
    "window from the end": lambda x, t, k: LONG[-k - 3 : -k - 1] * x[0],
    "window of columns": lambda x, t, k: WIDE[k : k + 2, 1:].ravel() + WIDE.T[1:, k : k + 2].ravel(),
    "list of indices": lambda x, t, k: x[[int(k), 0]] + np.take(x, int(k)) + np.take(LONG, int(k)),
    "floats as indices": lambda x, t, k: x[[k, 0]] + np.take(x, k),
    "integer table": lambda x, t, k: x[ORDER[k]] + ORDER[k] // 2,
    "boolean table": lambda x, t, k: x[0] if FLAGS[k] else x[1],
    "local table": lambda x, t, k: np.array([1.5, 2, 4])[k] * np.array([3, 1, 2])[k] * np.arange(5)[k] * x[0],
    "literal list": lambda x, t, k: [x[0], t, 5.0][k] + (1.0, 2.0, x[1])[-int(k)],
    "list by a boolean": lambda x, t, k: [x[0], x[1]][int(t > 2)],
    "list of functions": lambda x, t, k: [np.sin, np.cos, math.exp][int(k)](x[0]),
    "list of pairs": lambda x, t, k: np.array(PLACES[k] + PLACES[0]) * x[0] + PLACES[k][1],
    "long list": lambda x, t, k: MANY[int(40 * t)] * x[0],
    "attribute": lambda x, t, k: SETTINGS.table[k + 200] * SETTINGS.gain + MAP.marks[k + 200] @ x,
    "method and property": lambda x, t, k: MAP.distance(x, k + 200) + MAP.doubled[k + 200, 1],
    "named constants": lambda x, t, k: CONSTANTS.table[k + 200] * CONSTANTS.gain,
    "in a dict": lambda x, t, k: HELPERS["bend"](x[0]) * HELPERS["table"][k + 200],
    "guarded index": lambda x, t, k: x[k + 1] if k < 2 else t,
    "selection by a mask": lambda x, t, k: x[x > 0].sum() + t,
    # Arrays
    "large product": lambda x, t, k: np.tanh(WIDE @ x) @ WIDE + np.dot(WIDE, x)[:3] + WIDE.dot(x)[:3],
    "large matrix product": lambda x, t, k: (WIDE @ np.outer(x, x))[7] + (np.outer(x, x) @ WIDE.T)[:, 9],
    "interp": lambda x, t, k: np.interp(x, KNOTS, KNOTS**3) + np.interp(t, [1, 2, 4], [0, x[0], 1], left=-1, right=7),
    "ufunc of a list": lambda x, t, k: np.sin([x[0], 1.0]) + np.maximum([t, 2], 1.5) + np.add.reduce([t > 1, t > 3]),
    "norms": lambda x, t, k: [np.linalg.norm(x, 1), np.linalg.norm(x, np.inf), np.linalg.norm(A * x, "fro")],
    "determinant": lambda x, t, k: [np.linalg.det(A * x + k), np.linalg.det(np.diag([*x, t]) + 1)],
    "singular determinant": lambda x, t, k: np.linalg.det(np.diag([k, *x])),
    "matrix power": lambda x, t, k: np.linalg.matrix_power(A * x, 3)[0] + np.linalg.multi_dot([A, A, x]),
    "moments": lambda x, t, k: [np.var(x), x.std(ddof=1), np.average(x, weights=[1, 2, 3]), x.mean(), x.prod()],
    "shapes": lambda x, t, k: np.tile(x, 2) + np.repeat(x, 2) + np.flip(np.pad(x, (1, 2))) + np.atleast_1d(t),
    "triangles": lambda x, t, k: np.triu(np.outer(x, x)).ravel() + np.diag(x).T.flatten(),
    "delete and insert": lambda x, t, k: np.insert(np.delete(x, 1), 0, t),
    "convolve": lambda x, t, k: np.convolve(x, [1, -2, 0.5]),
    "linspace": lambda x, t, k: np.linspace(x[0], t, 4) + np.trapezoid(x),
    "full": lambda x, t, k: np.full(3, t) + np.full_like(x, t) + np.ones_like(x) + np.zeros(3, dtype=x.dtype),
    "scipy on constants": lambda x, t, k: linalg.expm(np.eye(3) * 0.1) @ x,
    "cholesky of constants": lambda x, t, k: np.linalg.cholesky(np.eye(3) + 0.5) @ x,
    "reduce": lambda x, t, k: functools.reduce(operator.mul, x) + math.prod(x) + math.fsum(x) + sin(t),
}


@compiled
def diagonal_filled_on_a_branch(x, t, k):
    F = np.eye(2)
    if t > 2:
        np.fill_diagonal(F, 0.5)
    F[0, 1] = t
    np.fill_diagonal(F[1:], x[0])
    return F.ravel()


@compiled
def writes_through_views(x, t, k):
    F = np.zeros((2, 2))
    row, flat, turned, same = F[0], np.reshape(F, -1), np.transpose(F), np.asarray(F, dtype=float)
    row[0], flat[3], turned[1, 0] = t, x[0], x[1]
    same += 1
    return F.ravel()


@compiled
def copies_are_apart(x, t, k):
    a, b, c = np.array(x), x.copy(), x.astype(float)
    a[0], b[1], c[2] = t, t, t
    return a + b + c + x


@compiled
def out_arguments(x, t, k):
    out, other = np.zeros(3), np.zeros(3)
    np.multiply(x, t, out=out)
    np.sin(out, out=out)
    np.dot(A, out, out=other)
    np.clip(other, -1, 1, out=other)
    return out + other


@compiled
def other_writers(x, t, k):
    out = np.zeros(3)
    np.put(out, [1], 4.0)
    np.add.at(out, [0, 0], x[:2])
    np.copyto(out[2:], t)
    other = np.empty(3)
    other.fill(t > 2)
    return out + other + (other > 5)


@compiled
def booleans_written_as_numbers(x, t, k):
    out = np.zeros(2)
    out[0], out[1] = t > 1, t > 3
    return out[0] + out[1]


@compiled
def numbers_written_as_booleans(x, t, k):
    mask = x > 0
    mask[0] = k
    return mask * x


@compiled
def written_by_index(x, t, k):
    out, F = x.copy(), np.zeros((3, 3))
    out[k] += t
    F[k, -k] = x[0]
    F[:, k] += x
    return out + F.sum(axis=1) + F[0]


@compiled
def written_by_mask(x, t, k):
    out = x.copy()
    out[out < 0] = t
    return out


@compiled
def sorted_in_place(x, t, k):
    x.sort()
    return x


@compiled
def copy_of_a_constant(x, t, k):
    F = A.copy()
    F[0, 1] = t
    G = np.kron(np.eye(3), np.ones((1, 1))) * 0.5
    G[2, 0] = t
    return F @ G @ x


@compiled
def zeros_by_multiplying(x, t, k):
    out = x * 0
    out[0] = t
    return out


@compiled
def errors_ignored(x, t, k):
    with np.errstate(all="ignore"):
        return np.where(k > 0, t / k, 0.0)


@compiled
def harmless_try(x, t, k):
    try:
        gain = HELPERS["gain"]
    except KeyError:
        gain = 2.0
    return gain * x / 3


@compiled
def deep_branch(x, t, k):
    if t > 5 and k == 2:
        return x[0] ** 2 if x[1] > 0 else np.cos(x[2])
    return x[0]


EITHER |= {
    "Python's booleans count": lambda x, t, k: (float(t) > 1) + (float(t) > 3),
    "math's booleans count": lambda x, t, k: (math.sqrt(t) > 1) + (math.sqrt(t) > 2),
    "a list's booleans count": lambda x, t, k: (x.tolist()[0] > 0) + (x.tolist()[1] > 0),
    "Python's invert": lambda x, t, k: -(float(t) > 1),
    "bits": lambda x, t, k: [int(t) & 1, int(t) | 2, int(t) ^ 3, ~int(t), int(t) << 1],
    "boolean product": lambda x, t, k: 1.0 * ((x > 0) @ (x > -1)),
    "boolean difference": lambda x, t, k: 1.0 * np.diff(x > 0),
    "root of a boolean": lambda x, t, k: float(np.exp(t > 2)),
    "float32": lambda x, t, k: (x.astype(np.float32) - x) * 1e7,
    "float32 by dtype": lambda x, t, k: (np.array([t], dtype=np.float32) - t) * 1e7,
    "uint8": lambda x, t, k: (40 * t).astype(np.uint8) + np.uint8(0),
    "sum as integers": lambda x, t, k: np.sum(3 * x, dtype=int),
    "reciprocal of integers": lambda x, t, k: np.reciprocal((t + 1).astype(int)),
    "isinstance int": lambda x, t, k: t * isinstance(int(t), int),
    "type of a float": lambda x, t, k: t * (type(float(t)) is float),
    "Python's decimals": lambda x, t, k: round(float(k) + 0.675, 2),
    "where=": lambda x, t, k: np.divide(x, k, out=np.ones(3), where=k > 0),
    "sum where": lambda x, t, k: np.sum(x, where=x > 0),
    "range": lambda x, t, k: sum(x[i] for i in range(int(k))) + t,
    "open slice": lambda x, t, k: x[int(k) :].sum() + sum(MANY[: int(k)]),
    "dict": lambda x, t, k: {0: 1.0, 1: x[0], 2: t}[k],
    "dict with a default": lambda x, t, k: {1: x[0]}.get(k, t),
    "set": lambda x, t, k: t if k in {0, 2} else x[0],
    "nonzero": lambda x, t, k: len(np.where(x > 0)[0]) + len(np.unique(np.round(x))),
    "nanmax": lambda x, t, k: np.nanmax([t, np.log(x[0])]),
    "piecewise": lambda x, t, k: np.piecewise(x, [x < 0], [lambda a: -a, 2.0]),
    "unwrap": lambda x, t, k: np.unwrap(3 * x),
    "complex": lambda x, t, k: abs(1j * t + x[0]),
    "text": lambda x, t, k: float(f"{t:.1f}") + float(str(k)),
    "math.remainder": lambda x, t, k: math.remainder(t, 2),
    "math.isclose": lambda x, t, k: t * math.isclose(k, 1),
    "vectorize": lambda x, t, k: np.vectorize(lambda a: a if a > 0 else 0.0)(x),
    "spectral norm": lambda x, t, k: np.linalg.norm(A * x, 2),
    "periodic interp": lambda x, t, k: np.interp(t, [0, 1], [2, 3], period=2),
}


@either
def swallows_an_index_error(x, t, k):
    try:
        return [0.0, 0.0, 0.0, 5.0, 5.0][int(t)]
    except Exception:
        return -1.0


@either
def swallows_everything(x, t, k):
    try:
        return special.j0(t)
    except:  # noqa: E722
        return 0.0


@either
def swallows_a_type_error(x, t, k):
    try:
        return float(f"{t:.1f}")
    except TypeError:
        return 0.0


@either
def divides_by_zero(x, t, k):
    try:
        return 1 / float(k)
    except ZeroDivisionError:
        return 7.0


@either
def leaves_the_domain(x, t, k):
    with contextlib.suppress(ValueError):
        return math.sqrt(x[0])
    return 0.0


@either
def helper_leaves_the_domain(x, t, k):
    try:
        return (lambda a: math.log(a))(x[0])
    except ValueError:
        return 0.0


@either
def raises_on_floating_errors(x, t, k):
    try:
        with np.errstate(invalid="raise"):
            return np.sqrt(x[0])
    except FloatingPointError:
        return 0.0


@either
def singular(x, t, k):
    try:
        return np.linalg.solve(np.diag([k, 1.0, 1.0]), x)
    except np.linalg.LinAlgError:
        return x


@either
def integer_array_is_written(x, t, k):
    out = np.array([0, 0])
    out[0] = t
    return out


@either
def cast_array_is_written(x, t, k):
    out = (3 * x).astype(int)
    out[0] = t
    return out


@either
def integer_choice_is_written(x, t, k):
    out = np.where(x > 0, 1, 0)
    out[0] = t
    return out


@either
def like_an_integer_array(x, t, k):
    out = np.zeros_like(ORDER)
    out[0] = t
    return out


@either
def single_precision_is_written(x, t, k):
    out = np.zeros(1, np.float32)
    out[0] = t
    return (out[0] - t) * 1e7
