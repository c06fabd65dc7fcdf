"""Accuracy and honesty on simulated vehicles, whose truth is known."""

import numpy as np
import pytest
from journeys import Simulated, ramp, town
from scipy.spatial.transform import Rotation
from vehicles import boat, bus, displace, drift, ferry, rover, wander

import kalmanac as km
from kalmanac.jobs.navigation.imu import Imu, Integrals
from kalmanac.jobs.navigation.journey import Wheel

pytestmark = pytest.mark.optimised
both_ways = pytest.mark.parametrize("causal", [False, True], ids=["smoothed", "causal"])


def seconds(count, rate=25):
    return np.arange(count * rate) / rate


def car(length=155, **settings):
    t = seconds(length)
    return Simulated(t, *town(t), **{"outages": [(length - 45, length - 15)] if length > 100 else []} | settings)


@both_ways
def test_a_car_is_found_as_it_is_rigged(causal):
    drive = car(245, clock_offset=0.2)
    result = drive.navigate(causal)
    assert result.is_honest() and result.error.max() < (4 if causal else 0.4)
    assert result.found.rolls and abs(result.found.clock_offset - 0.2) < 0.02
    assert (Rotation.from_matrix(result.found.mounting.as_matrix()) * drive.mounting.inv()).magnitude() < 0.02
    level_arm = drive.mounting.apply(result.found.lever_arm - drive.lever_arm)[:2]  # its height cannot be seen
    assert abs(level_arm).max() < 0.15
    assert (np.diff(result.navigation.t) > 0).all()


def test_wheel_speed_shortens_the_drift_and_a_wrong_unit_is_refused():
    drive = car(outages=[(70, 150)], fix_error=0.3)
    with_wheel = drive.navigate(True, drive.wheel)
    assert with_wheel.is_honest() and with_wheel.error.max() < 0.8 * drive.navigate(True).error.max()
    with pytest.raises(km.DataError, match=r"3\.\d+ times that of the fixes"):
        drive.navigate(wheel=Wheel(drive.t, 3.6 * drive.wheel.speed))


def test_what_is_given_is_kept():
    drive = car()
    given = {"lever_arm": np.array(drive.lever_arm), "clock_offset": 0.0, "gyro_noise": 5e-4, "fix_noise": 0.1}
    result = drive.navigate(rolls=False, **given)
    assert result.is_honest() and not result.found.rolls
    for name, value in given.items():
        np.testing.assert_allclose(getattr(result.found, name), value, atol=1e-12)


@both_ways
@pytest.mark.parametrize("onset", [70, 115], ids=["in view", "in an outage"])
def test_a_drone_that_begins_to_crab_is_not_held_to_its_nose(onset, causal):
    flight = car(crab=0.7 * ramp(seconds(155), onset))
    result, free = flight.navigate(causal), flight.navigate(causal, rolls=False)
    assert result.error[result.t > onset + 5].max() < 1.2 * free.error.max()
    assert result.deviations.max() < 4


@pytest.mark.parametrize("onset", [115, 132])
def test_a_slight_slide_in_an_outage_is_covered_from_its_start(onset):
    result = car(crab=0.15 * ramp(seconds(155), onset)).navigate(True)
    assert result.deviations.max() < 4 and result.error.max() < 10


@pytest.mark.parametrize("degrees", [0.25, 0.5])
def test_a_gradual_slide_in_an_outage_is_covered(degrees):
    result = car(crab=np.radians(degrees) * np.cumsum(ramp(seconds(155), 113, 2)) / 25).navigate(True)
    assert result.error.max() > 5 and result.deviations.max() < 4


def test_a_slow_rover_finds_its_yaw_by_its_wheels_and_doubts_its_heights():
    result = rover(np.random.default_rng(0)).navigate()
    assert result.is_honest() and result.found.rolls and np.median(result.columns["yaw_std"]) < 10
    assert result.height_deviations.max() < 3.5


def test_a_car_on_a_ferry_is_not_held_by_its_wheels():
    result = ferry(np.random.default_rng(1)).navigate(True)
    assert result.is_honest() and result.error.max() < 30


@both_ways
def test_a_spell_of_multipath_is_ridden_out(causal):
    drive, rng = car(outages=(), fix_error=1), np.random.default_rng(0)
    t = drive.fixes.t
    displace(drive.fixes, 10 * (ramp(t, 90) - ramp(t, 125))[:, None] * wander(rng, t, 12))
    result = drive.navigate(causal)
    assert result.is_honest() and result.std[-1] < 5
    assert np.median(result.error[(result.t > 95) & (result.t < 125)]) < 6  # the fixes are twice as far off


def test_a_receiver_that_understates_its_error_is_doubted_from_the_start():
    drive, rng = car(100, fix_error=1), np.random.default_rng(0)
    displace(drive.fixes, [6, -5, 8] + 3 * drift(rng, drive.fixes.t, 60))
    result = drive.navigate(True)
    assert result.error[result.t < 30].max() > 7 and result.deviations.max() < 4


@both_ways
def test_the_deviation_follows_a_receiver_that_gains_and_loses_its_rtk_fix(causal):
    drive = car(100, fix_error=0.02)
    is_floating = (drive.fixes.t < 30) | (drive.fixes.t > 70)
    displace(drive.fixes, np.outer(is_floating, [0.8, -0.6, 1.0]))
    drive.fixes.std[is_floating] = 0.8
    result = drive.navigate(causal)
    assert result.is_honest() and result.std[(result.t > 35) & (result.t < 65)].max() < 0.15


@pytest.mark.parametrize(("vehicle", "causal"), [(bus, True), (boat, False)])
def test_the_yaw_is_honest_with_a_far_antenna_and_in_a_current(vehicle, causal):
    result = vehicle(np.random.default_rng(1)).navigate(causal)
    assert result.is_honest() and result.yaw_deviations.max() < 3.5


@both_ways
def test_a_walker_and_a_boat_are_honest(causal):
    t = seconds(130, 50)
    gait = {"height": 0.03 * np.sin(11 * t), "crab": 0.5 * np.sin(t / 3), "sway": (0.15 * np.sin(5.5 * t), 0.0)}
    turn = 0.3 * np.sin(t / 4) * np.sin(t / 9)
    walk = Simulated(t, 1.3 + 0.25 * np.sin(11 * t), turn, **gait, outages=[(100, 110)], lever_arm=(0, 0, 0.1))
    t = seconds(300)
    swell = {"height": 0.4 * np.sin(t), "crab": 0.15 * np.sin(t / 70), "sway": (0.1 * np.sin(1.1 * t), 0.0)}
    boat = Simulated(t, 4 + np.sin(t / 30), 0.03 * np.sin(t / 20), **swell, outages=[(230, 260)], fix_error=1)
    walked = walk.navigate(causal)
    assert walked.is_honest() and not walked.found.rolls
    assert boat.navigate(causal).is_honest()


def test_a_drive_of_a_thousand_kilometres():
    t = seconds(6750, 5)
    speed, turn = 150 + 3 * np.sin(t / 15), 0.01 * np.sin(t / 9) * np.sin(t / 31)
    result = Simulated(t, speed, turn, outages=[(6650, 6680)], fix_error=0.3).navigate(True)
    assert abs(result.columns["lat"][-1] - 48) > 7
    assert result.is_honest() and result.error.max() < 15 and np.median(abs(result.height_error)) < 1


@both_ways
@pytest.mark.parametrize(("origin", "heading"), [((89.3, 10), np.pi / 2), ((-20, 179.5), 0)], ids=["pole", "dateline"])
def test_a_flight_over_a_seam(origin, heading, causal):
    t = seconds(400, 10)
    turn = 0.02 * np.sin(t / 15) * np.sin(t / 60) ** 2
    bank = {"sway": (-np.arctan(turn * 230 / 9.8), 0.04), "height": 9000 + 500 * np.sin(t / 200)}
    place = {"origin": origin, "heading": heading, "outages": [(320, 360)], "fix_error": 1}
    result = Simulated(t, 230 + 5 * np.sin(t / 40), turn, **bank, **place).navigate(causal)
    assert np.ptp(result.columns["lon"]) > 100
    assert result.is_honest() and result.error.max() < (60 if causal else 4)


@both_ways
def test_a_long_stop_inside_an_outage(causal):
    t = seconds(450)
    going = 1 - ramp(t, 115, 8) + ramp(t, 410, 8)
    result = Simulated(t, *(going * x for x in town(t)), outages=[(110, 440)]).navigate(causal)
    assert result.is_honest() and result.error.max() < 8


def test_a_filter_that_is_lost_in_a_garage_is_no_witness_of_a_slide():
    t = seconds(1300, 10)
    going = 1 - ramp(t, 115, 8)
    result = Simulated(t, *(going * x for x in town(t)), outages=[(110, 1300)], fix_error=1).navigate(True)
    assert result.is_honest() and result.error.max() < 8


@both_ways
@pytest.mark.parametrize("rocking", [0.0, 0.02], ids=["parked", "moored"])
def test_a_long_wait_teaches_no_heading(rocking, causal):
    t = seconds(660)
    going = ramp(t, 600, 8)
    result = Simulated(t, *(going * x for x in town(t)), sway=(rocking * np.sin(t), 0.0), fix_error=0.01).navigate(
        causal
    )
    assert result.is_honest() and result.error.max() < 1
    assert result.t[0] > 600 if causal else result.t[0] < 0.1


@both_ways
def test_a_steady_straight_run_leaves_the_yaw_open(causal):
    t = seconds(100)
    result = Simulated(t, 20 + 0 * t, 0 * t, outages=[(60, 70)], fix_error=1).navigate(causal)
    assert result.is_honest() and np.median(result.columns["yaw_std"]) > 40


@both_ways
def test_wild_fixes_are_doubted(causal):
    drive, rng = car(fix_error=1), np.random.default_rng(1)
    is_wild = np.r_[True, rng.random(len(drive.fixes.t) - 1) < 0.08]
    drive.fixes.lat[is_wild] += 2e-3 * rng.normal(size=is_wild.sum())
    result = drive.navigate(causal)
    assert result.is_honest() and result.error.max() < 10


def test_a_gap_in_the_imu_widens_the_deviations():
    drive = car()
    whole = drive.navigate(True, rolls=True)
    drive.imu = Imu(*(part[(drive.t < 120) | (drive.t > 123)] for part in drive.imu))
    result = drive.navigate(True, rolls=True)
    assert result.is_honest() and result.std[result.t > 110].max() > 3 * whole.std[whole.t > 110].max()


def test_it_starts_again_after_a_long_gap():
    drive = car()
    drive.imu = Imu(*(part[(drive.t < 45) | (drive.t > 60)] for part in drive.imu))
    result = drive.navigate()
    assert result.is_honest() and result.error.max() < 1 and "Started again" in result.navigation.notes[0]


def test_a_causal_row_uses_no_later_one():
    drive = car(clock_offset=-0.1)
    whole = drive.navigate(True).navigation
    drive.imu, drive.fixes = (type(log)(*(part[log.t < 90] for part in log)) for log in (drive.imu, drive.fixes))
    part = drive.navigate(True).navigation
    for name, column in part.columns.items():
        np.testing.assert_allclose(column[:-10], whole.columns[name][: len(column) - 10], rtol=0, atol=1e-7)


def test_a_clock_that_is_off_by_the_leap_seconds():
    drive = car(80, clock_offset=-18)
    result = drive.navigate()
    assert result.is_honest() and abs(result.found.clock_offset + 18) < 0.02
    with pytest.raises(km.DataError, match=r"1[78]\.\d s ahead"):
        drive.navigate(True)


@pytest.mark.parametrize(
    ("gyro", "accel", "late", "cause"),
    [(57.3, 1, 0, "degrees a second"), (1, -1, 0, "point down"), (1, 0.102, 0, "gravity"), (1, 1, 1e4, "overlap")],
)
def test_a_misread_log_is_refused(gyro, accel, late, cause):
    drive = car(60)
    drive.imu = Imu(drive.t + late, gyro * drive.imu.gyro, accel * drive.imu.accel)
    with pytest.raises(km.DataError, match=cause):
        drive.navigate()


@pytest.mark.parametrize(("factor", "cause"), [(-1, "wrong way"), (2, "twice")])
def test_a_misread_gyro_does_not_pass_for_a_poor_receiver(factor, cause):
    drive = car(90, fix_error=2.5)
    drive.imu = drive.imu._replace(gyro=factor * drive.imu.gyro)
    with pytest.raises(km.DataError, match=cause):
        drive.navigate()


def test_a_few_seconds_at_rest_are_not_blamed_on_the_clock():
    t = seconds(6)
    parked = Simulated(t, 0 * t, 0 * t, heading=0.0, fix_error=2)
    assert parked.navigate(attitude=km.Rotation.from_matrix(parked.mounting.as_matrix())).is_honest()


def test_no_movement_is_refused_unless_the_attitude_is_given():
    t = seconds(40)
    parked = Simulated(t, 0 * t, 0 * t, heading=0.0)
    with pytest.raises(km.DataError, match="no movement"):
        parked.navigate()
    result = parked.navigate(attitude=km.Rotation.from_matrix(parked.mounting.as_matrix()))
    assert result.is_honest() and result.yaw_error.max() < 3


def test_fixes_with_three_decimals_are_not_held_to_what_the_receiver_stated():
    t = np.arange(0, 150, 0.04)
    speed, turn = town(t)
    journey = Simulated(t, speed * ramp(t, 5, 8), turn * ramp(t, 8), fix_error=2.0)
    journey.fixes = journey.fixes._replace(lat=journey.fixes.lat.round(3), lon=journey.fixes.lon.round(3))
    result = journey.navigate()
    assert result.is_honest() and result.error.max() < 80 and result.std.min() > 5


@both_ways
def test_a_height_that_never_changes_is_not_believed(causal):
    t = np.arange(0, 100, 0.04)
    speed, turn = town(t)
    journey = Simulated(t, speed * ramp(t, 5, 8), turn * ramp(t, 8), height=100 + 15 * np.sin(t / 30), fix_error=1.0)
    journey.fixes = journey.fixes._replace(height=np.full(len(journey.fixes.t), 100.0))
    result = journey.navigate(causal=causal)
    assert result.is_honest() and result.height_deviations.max() < 3 and abs(result.height_error).max() > 10


@pytest.mark.parametrize(("causal", "since"), [(False, 0), (False, 60), (True, 60)])
def test_a_height_that_sticks_for_a_while_is_not_believed(causal, since):
    t = seconds(150)
    speed, turn = town(t)
    journey = Simulated(t, speed * ramp(t, 5, 8), turn * ramp(t, 8), height=100 + 15 * np.sin(t / 30), fix_error=1.0)
    is_stuck = (journey.fixes.t > since) & (journey.fixes.t < since + 60)
    journey.fixes.height[is_stuck] = journey.fixes.height[is_stuck][0]
    assert journey.navigate(causal=causal).height_deviations.max() < 3.5


def test_heights_in_whole_metres_on_level_ground_are_believed():
    journey = car(fix_error=1.0)
    journey.fixes.height[:] = journey.fixes.height.round()
    result = journey.navigate()
    assert result.height_deviations.max() < 3 and result.columns["height_std"].max() < 1.5


@pytest.mark.parametrize(
    ("sensor", "rows", "change"),
    [
        ("gyro", slice(3000, None), [0.01, 0, 0.015]),
        ("accel", slice(3000, None), [0.3, 0, 0.2]),
        ("gyro", 3000, [0, 0, 35]),
    ],
)
def test_a_causal_run_blames_an_imu_that_is_upset_and_not_the_receiver(sensor, rows, change):
    t = np.arange(0, 180, 0.04)
    speed, turn = town(t)
    journey = Simulated(t, speed * ramp(t, 5, 8), turn * ramp(t, 8), fix_error=1.0)
    getattr(journey.imu, sensor)[rows] += change
    result = journey.navigate(causal=True)
    assert all(np.mean(x < 3) > 0.97 for x in (result.deviations, result.height_deviations, result.yaw_deviations))


def test_stale_spoofed_and_interpolated_fixes_are_no_readings():
    t = np.arange(0, 200, 0.04)
    speed, turn = town(t)
    journey = Simulated(t, speed * ramp(t, 5, 8), turn * ramp(t, 8), fix_error=1.0)
    times, lat, lon = journey.fixes[:3]
    is_stale, is_spoofed, is_gap = times < 4, abs(times - 100) < 10, abs(times - 160) < 15
    for degrees in (lat, lon):
        degrees[is_gap] = np.interp(times[is_gap], times[~is_gap], degrees[~is_gap])
        degrees[is_spoofed] += 0.1
        degrees[is_stale] = degrees[0] + 0.02
    for result in map(journey.navigate, (False, True)):
        assert result.is_honest() and result.error.max() < 20


def test_fixes_that_drift_far_and_snap_back_do_not_carry_a_smoothed_route_off():
    t = np.arange(0, 200, 0.04)
    speed, turn = town(t)
    journey = Simulated(t, speed * ramp(t, 5, 8), turn * ramp(t, 8), fix_error=1.0)
    since = journey.fixes.t - 100
    journey.fixes.lat[:] += 3e-3 * (since / 30) ** 2 * ((since > 0) & (since < 30))
    result = journey.navigate()
    assert result.is_honest() and result.error.max() < 20


def test_a_gap_in_the_imu_is_a_ramp_with_hindsight_and_else_held():
    t = np.arange(300) / 100
    gyro = np.outer(np.where((t > 1) & (t < 2), np.nan, t), [0, 0, 1])
    imu = Imu(t, gyro, np.tile([0, 0, 9.81], (300, 1)))
    assert [round(Integrals(imu, causal).rate[2, 150], 1) for causal in (False, True)] == [1.5, 1.0]


def test_it_aligns_again_after_the_imu_hangs():
    drive = car()
    is_hung = (drive.t > 60) & (drive.t < 90)
    for readings in drive.imu[1:]:
        readings[is_hung] = readings[is_hung][0]
    result = drive.navigate(causal=True)
    assert result.is_honest() and "Started again" in result.navigation.notes[0]
