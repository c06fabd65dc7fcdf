import numpy as np
import pytest

from kalmanac.compiler import jit
from kalmanac.compiler.bundles import bundled_total
from kalmanac.compiler.graph import select
from kalmanac.compiler.program import Program
from kalmanac.compiler.variables import Variables


def step(x, y, where):
    """Alike in most entries, but not at the start, nor where the lanes are shifted."""
    after = np.array([where(a > b, 0.5 * a - b, -a) for a, b in zip(x, y, strict=True)], x.dtype)
    after[1], after[2], after[20:40] = x[7] * y[0], 3.0, x[21:41] + y[20:40]
    return after


@pytest.mark.parametrize("n", [47, 48, 49, 51])
@pytest.mark.parametrize("writable", [False, True])
def test_a_long_vector_gives_what_its_scalars_would(n, writable):
    p = Program()
    p.row_lanes = 4
    start, other = p.array("start", (n,), writable=writable), p.array("other", (n,), writable=writable)
    out, x = p.result(n + 1), Variables(p, start.read())
    for _ in p.loop(3):
        x.value = step(x.value, other.read(), select)
    out.part(0, n).write(x.value)
    out[n] = bundled_total(x.value)
    assert len(p.variables) == (n if n < 48 else -(-n // 4))

    wanted, y = np.random.default_rng(n).normal(size=(2, n))
    found = jit.compile_program(p)(wanted, y)
    for _ in range(3):
        wanted = step(wanted, y, np.where)
    np.testing.assert_allclose(found, [*wanted, wanted.sum()], rtol=1e-13)
