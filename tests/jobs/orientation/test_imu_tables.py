"""Tables of IMU readings that would mislead if they were taken as they stand."""

import numpy as np
import polars as pl
import pytest

import kalmanac as km
from kalmanac.jobs.orientation.table import orient_frame

T = np.arange(500) / 50


def resting(roll, **columns):
    values = np.random.default_rng(roll).normal(0, 0.003, (len(T), 6))
    values[:, 4:] += 9.81 * np.sin(np.radians([roll, 90 - roll]))
    return pl.DataFrame(values, ["gx", "gy", "gz", "ax", "ay", "az"]).with_columns(time=T, **columns)


def rolls(table, **options):
    return orient_frame(table, **options)[0]["roll"].to_numpy()


def test_a_code_on_every_axis_is_no_reading():
    table = resting(30).with_columns(pl.when(T % 2 < 0.3).then(-9999).otherwise(x).alias(x) for x in ("ax", "ay", "az"))
    np.testing.assert_allclose(rolls(table)[50:], 30, atol=0.5)


def test_two_imus_are_not_averaged():
    with pytest.raises(km.DataError, match=r"'sensor' tells apart 2 .* a file of their own"):
        rolls(pl.concat([resting(0, sensor=1), resting(60, sensor=2)]).sort("time"))


def test_a_sensor_that_was_moved_while_it_was_off_starts_afresh():
    found = rolls(pl.concat([resting(0), resting(60)]))
    np.testing.assert_allclose(found[np.r_[:490, 510:1000]], np.repeat([0, 60], 490), atol=2)


def test_seconds_under_the_name_of_milliseconds_need_the_option():
    table = resting(30).rename({"time": "time_ms"})
    with pytest.raises(km.DataError, match="50,000 rows a second"):
        rolls(table)
    np.testing.assert_allclose(rolls(table, time_format="s"), 30, atol=0.5)
