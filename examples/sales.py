"""Monthly sales as a trend, a season and the effect of the price, with a forecast. The data are simulated."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import kalmanac as km

rng = np.random.default_rng(0)
months = pd.date_range("2012-01", periods=168, freq="MS")
price = 10 + rng.normal(0, 0.6, 168)
trend = 200 + (0.5 + rng.normal(0, 0.08, 168).cumsum()).cumsum()
season = np.tile([-14, -12, -5, 0, 4, 6, 3, -2, -3, -1, 4, 20], 14)
truth = trend + season - 4 * price
table = pd.DataFrame({"sales": truth + rng.normal(0, 3, 168), "price": price}, months)
past, future = table[:144].copy(), table[144:]
past.loc["2017-03":"2017-12", "sales"] = np.nan


def build(noise=km.Positive(1.0), bend=km.Positive(0.1)):
    parts = {"trend": km.Trend(var=0, slope_var=bend), "season": km.Seasonal(12), "price": km.Regression(var=0)}
    return km.additive(lambda signal: km.Gaussian(signal, var=noise), **parts)


path = km.smooth(km.fit(build, past.sales, inputs=past), past.sales, inputs=past)
ahead = path.forecast(steps=24, inputs=future)

error = np.sqrt(np.mean((path["season"].mean - season[:144]) ** 2))
print(f"season error {error:.2f}, and a unit of price changes sales by {path[-1]['price']}")

path.plot_parts()[0].figure.savefig("sales_parts.png", dpi=80)

figure, ax = plt.subplots(figsize=(9, 3.4), layout="constrained")
ax.plot(past.sales["2020":], ".-", color="0.4", lw=0.7, label="readings")
ax.plot(future.sales, "k.", label="what came")
ahead.plot(ax=ax, label="forecast")
ax.set(ylabel="sales")
figure.savefig("sales.png", dpi=80)
