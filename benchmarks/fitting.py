"""Seconds to fit: whole matrices beside pykalman's EM, and two textbook series beside statsmodels.

`python -m benchmarks.fitting [FOLDER]`. The folder has seatbelts.csv and airline.csv, as R ships them, by `month`.
Each side is timed after a first call, in CPU time.
"""

import sys
import warnings
from pathlib import Path
from time import process_time

import numpy as np
import pandas as pd

import kalmanac as km


def timed(run):
    run()
    start = process_time()
    result = run()
    return process_time() - start, result


def whole_matrices(n=10, m=20, rows=500):
    """320 parameters. EM stops within 1 of our optimum, or after ten seconds."""
    from pykalman import KalmanFilter

    rng = np.random.default_rng(0)
    F, H = 0.9 * np.linalg.qr(rng.normal(size=(n, n)))[0], rng.normal(size=(m, n))
    prior = km.Gaussian(np.zeros(n), var=1)
    y = km.simulate(km.Model(prior, km.Linear(F, var=1), km.Linear(H, var=1)), np.arange(rows), rng=0)[1]
    first_F, first_H = 0.5 * np.eye(n), rng.normal(size=(m, n))

    def build(F=km.Real(first_F), H=km.Real(first_H), noise=km.Positive(np.ones(m))):
        return km.Model(prior, km.Linear(F, var=1), km.Linear(H, var=noise))

    ours, best = timed(lambda: km.fit(build, y).loglik)
    peer, theirs, steps = KalmanFilter(first_F, first_H, np.eye(n), np.eye(m), n_dim_obs=m), 0.0, 0
    while True:
        start = process_time()
        peer.em(y, n_iter=1, em_vars=["transition_matrices", "observation_matrices", "observation_covariance"])
        peer.observation_covariance = np.diag(peer.observation_covariance.diagonal())
        theirs, steps = theirs + process_time() - start, steps + 1
        reached = km.filter(
            build(peer.transition_matrices, peer.observation_matrices, peer.observation_covariance.diagonal()), y
        ).loglik
        if reached > best - 1 or theirs > 10:
            return "10 states, 20 readings", ours, best, f"pykalman, {steps} EM steps", theirs, reached


def seat_belts(folder):
    from statsmodels.tsa.statespace.structural import UnobservedComponents

    table = pd.read_csv(folder / "seatbelts.csv", index_col="month", parse_dates=True)
    y, inputs = np.log(table.drivers), table.assign(petrol=np.log(table.petrol))[["petrol", "law"]]

    def build(noise=km.Positive(0.01), drift=km.Positive(0.01)):
        parts = {
            "level": km.Level(var=drift),
            "season": km.Seasonal(12),
            "petrol": km.Regression(),
            "law": km.Regression(),
        }
        return km.additive(lambda signal: km.Gaussian(signal, var=noise), **parts)

    def peer():
        options = {"seasonal": 12, "stochastic_seasonal": False, "mle_regression": False, "use_exact_diffuse": True}
        return UnobservedComponents(y, "llevel", exog=inputs, **options).fit(disp=False, cov_type="none").llf

    return "Seat belts", *timed(lambda: km.fit(build, y, inputs=inputs).loglik), "statsmodels", *timed(peer)


def airline(folder):
    from statsmodels.tsa.statespace.sarimax import SARIMAX

    y = np.log(pd.read_csv(folder / "airline.csv", index_col="month", parse_dates=True).passengers)

    def build(ma=km.Between(-0.1, -1, 1), yearly=km.Between(-0.1, -1, 1), var=km.Positive(0.01)):
        part = km.ARIMA(ma=[ma], differences=1, period=12, seasonal_ma=[yearly], seasonal_differences=1, var=var)
        return km.additive(lambda signal: km.Gaussian(signal, var=0), arima=part)

    peer = lambda: SARIMAX(y, order=(0, 1, 1), seasonal_order=(0, 1, 1, 12)).fit(disp=False, cov_type="none").llf
    return "Airline", *timed(lambda: km.fit(build, y).loglik), "statsmodels", *timed(peer)


def main():
    warnings.simplefilter("ignore")
    print("| Fit | kalmanac | Its loglik | Peer | Time | Its loglik | Ratio |\n" + "| --- " * 7 + "|")
    races = [whole_matrices] + [lambda race=race: race(Path(sys.argv[1])) for race in (seat_belts, airline)] * bool(
        sys.argv[1:]
    )
    for race in races:
        name, ours, best, peer, theirs, reached = race()
        print(
            f"| {name} | {ours:.3f} s | {best:.2f} | {peer} | {theirs:.3f} s | {reached:.2f} | {theirs / ours:.1f}× |"
        )


if __name__ == "__main__":
    main()
