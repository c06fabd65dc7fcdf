"""Every form of call gives what the full path and the batch filter give."""

import pickle

import numpy as np
import pytest
from specimens import close, same_moments

import kalmanac as km
from kalmanac import Gaussian


def model():
    motion = lambda x, dt, push: Gaussian(x + dt * np.sin(x[::-1]) + dt * push, var=dt)
    return km.Model(Gaussian(np.zeros(2), var=1), motion, lambda x, accuracy: Gaussian(x, std=accuracy))


@pytest.mark.parametrize("rewind", [0, 4])
@pytest.mark.parametrize("form", [list, tuple, np.array, lambda z: np.array(z, float)])
def test_whole_numbers_and_sequences_are_taken_as_floats(form, rewind):
    y = np.random.default_rng(0).integers(-5, 5, (30, 2))
    live, push, nis = km.Live(model(), rewind=rewind), np.arange(30) // 2 % 3, []
    for k, reading in enumerate(y.tolist()):
        if k % 2 or not k:
            live.predict(to=k, push=int(push[k - 1]))
        nis.append(live.update(None if k == 9 else form(reading), t=k, accuracy=2).nis)
    y = np.where(np.arange(30)[:, None] == 9, np.nan, y)
    path = km.filter(model(), y, inputs={"push": push, "accuracy": np.full(30, 2)})
    same_moments(live.belief, path[-1])
    close(np.nan_to_num(nis, nan=-1), np.nan_to_num(path.innovations.nis, nan=-1))
    assert type(live.t) is float


def test_the_history_keeps_its_own_copy_of_a_reused_buffer():
    late, ordered, buffer = km.Live(model(), rewind=9), km.Live(model()), np.zeros(2)
    for live, times in ((late, [1, 2, 3, 5, 6, 7, 4]), (ordered, range(1, 8))):
        live.predict(to=0, push=1.0)
        for t in times:
            buffer[:] = t
            live.update(buffer, t=t, accuracy=float(t))
    same_moments(late.belief, ordered.belief)


@pytest.mark.parametrize("reading", [[1.0], [1.0, "2"], [1.0, [2.0]], [1.0, np.inf]], ids=str)
def test_a_bad_list_is_refused_after_good_ones(reading):
    live = km.Live(model(), rewind=5)
    for t in range(3):
        live.update([1.0, 2.0], t=t, accuracy=1.0, push=0.0)
    before = live.belief
    with pytest.raises(km.DataError, match="reading"):
        live.update(reading, t=3.0, accuracy=1.0)
    same_moments(live.belief, before)


def test_a_row_is_a_whole_gaussian():
    path = km.filter(model(), np.ones((5, 2)), inputs={"push": np.ones(5), "accuracy": np.ones(5)})
    row, plain = pickle.loads(pickle.dumps(path[3])), Gaussian(path.mean[3], cov=path.cov[3])
    same_moments(row.fuse(row), plain.fuse(plain))
    assert repr(row) == repr(plain) and row.logpdf([0, 1]) == plain.logpdf([0, 1])
