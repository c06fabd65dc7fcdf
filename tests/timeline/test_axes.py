"""A table of readings beside a matrix for each row could also be many series with a vector for each."""

import numpy as np
import pandas as pd
from specimens import close

import kalmanac as km


def test_times_or_a_table_show_that_it_is_one_series():
    rng = np.random.default_rng(0)
    y, H = rng.normal(size=(6, 2)), rng.normal(size=(6, 2, 3))
    model = km.Model(km.Gaussian(np.zeros(3), std=np.inf), None, lambda x, H: km.Gaussian(H @ x, std=1))
    best = np.linalg.lstsq(H.reshape(-1, 3), y.ravel())[0]
    close(km.filter(model, y, np.arange(6), inputs={"H": H}).mean[-1], best)
    close(km.filter(model, pd.DataFrame(y), inputs={"H": H}).mean[-1], best)
    assert km.filter(model, y, inputs={"H": H}).mean.shape == (6, 2, 3)
