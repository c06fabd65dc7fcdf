"""One invented journey and one resting sensor, typed in the shape of each device's own file."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import kalmanac as km
from kalmanac.cli import main
from kalmanac.tables.dialects.standard import standardize
from kalmanac.tables.formats.sensor_rows import read_sensor_rows

N, G, FOOT, KNOT = 40, 9.80665, 0.3048, 1852 / 3600
START = datetime(2024, 5, 4, 12, tzinfo=UTC)
UNIX = int(START.timestamp())
NOISE = np.random.default_rng(0).normal(0, 1e-5, (2, N))
LAT, LON = -33.2 + 1e-4 * np.arange(N) + NOISE[0], -64.4 + NOISE[1]


def written(tmp_path, header, row):
    lines = [header] if header else []
    for k, (lat, lon) in enumerate(zip(LAT, LON, strict=True)):
        clocks = {"t": START + timedelta(seconds=k), "unix": UNIX + k, "late": UNIX + k + k % 7, "k": k}
        clocks |= {"fit": UNIX + k - 631_065_600, "tow": 561_618 + k, "local": clocks["t"] - timedelta(hours=3)}
        places = {"lat": f"{lat:.7f}", "lon": f"{lon:.7f}", "lat7": round(lat * 1e7), "lon7": round(lon * 1e7)}
        places |= {"lat31": round(lat * 2**31 / 180), "lon31": round(lon * 2**31 / 180)}
        lines.append(row.format(**clocks, **places))
    (path := tmp_path / "log.csv").write_text("\n".join(lines) + "\n")
    return path


# The header, a row, and what the standard columns must hold. None is no reading.
JOURNEYS = {
    "Sensor Logger on a phone": (
        "time,seconds_elapsed,bearingAccuracy,verticalAccuracy,horizontalAccuracy,speed,bearing,altitude,longitude,latitude",
        "{unix}000000000,{k},-1,3,4,11,-1,530,{lon},{lat}",
        {"height": 530, "course": None},
    ),
    "Sensor Logger on a watch": (
        "time,seconds_elapsed,verticalAccuracy,horizontalAccuracy,course,altitude,ellipsoidalAltitude,longitude,latitude",
        "{unix}000000000,{k},3,4,2,500,530,{lon},{lat}",
        {"altitude": 500, "height": 530, "course": 2},
    ),
    "SensorLog with no height": (
        "loggingTime(txt),locationTimestamp_since1970(s),locationLatitude(WGS84),locationLongitude(WGS84),"
        "locationAltitude(m),locationVerticalAccuracy(m),locationHorizontalAccuracy(m)",
        "{local:%Y-%m-%d %H:%M:%S}.000 -0300,{unix},{lat},{lon},0,-1,5",
        {"altitude": None, "accuracy": 5},
    ),
    "GnssLogger, first version": (
        "# Fix,Provider,Latitude,Longitude,Altitude,Speed,Accuracy,(UTC)TimeInMs\n#",
        "Fix,gps,{lat},{lon},530,11,4,{unix}000",
        {"height": 530},
    ),
    "rostopic": (
        "%time,field.header.stamp,field.status.status,field.latitude,field.longitude,field.altitude",
        "{late}000000000,{unix}000000000,0,{lat},{lon},530",
        {"height": 530},
    ),
    "ROS with no status set": (
        "Time,header.stamp.secs,header.stamp.nsecs,status.status,latitude,longitude,altitude",
        "{late}.5,{unix},0,-2,{lat},{lon},530",
        {"height": 530},
    ),
    "u-blox in two dimensions": (
        "iTOW,year,month,day,hour,min,sec,valid,nano,fixType,flags,lon,lat,height,hMSL,hAcc",
        "{tow}000,2024,5,4,12,0,{k},55,0,2,1,{lon7},{lat7},530000,500000,2500",
        {"altitude": None, "accuracy": 2.5},
    ),
    "u-blox through ROS": (
        "i_tow,year,month,day,hour,min,sec,fix_type,flags,lon,lat,h_msl,h_acc,g_speed,heading,head_acc",
        "{tow}000,2024,5,4,12,0,{k},3,1,{lon7},{lat7},500000,2500,11000,150000,80000",
        {"altitude": 500, "speed": 11, "course": 1.5},
    ),
    "Movebank with an error of its own": (
        "event-id,visible,timestamp,location-long,location-lat,ground-speed,heading,location-error-numerical",
        "{k},true,{t:%Y-%m-%d %H:%M:%S}.000,{lon},{lat},11,2,7",
        {"accuracy": 7, "course": 2},
    ),
    "pyais": (
        "timestamp,msg_type,repeat,mmsi,status,turn,speed,accuracy,lon,lat,course,heading,second",
        "{unix},1,0,701000001,0,0,21.6,1,{lon},{lat},360,511,{k}",
        {"accuracy": None, "speed": 21.6 * KNOT, "course": None},
    ),
    "Flightradar24's archive": (
        "snapshot_id,altitude,heading,latitude,longitude,radar_id,speed,squawk",
        "{unix},2000,2,{lat},{lon},1234,20,1000",
        {"altitude": 2000 * FOOT, "speed": 20 * KNOT},
    ),
    "Garmin G3X with velocities": (
        "Date (yyyy-mm-dd),Time (hh:mm:ss),UTC Offset (hh:mm),Latitude (deg),Longitude (deg),GPS Fix Status,"
        "GPS Time of Week (sec),GPS Ground Speed (kt),GPS Velocity E (m/sec),GPS Velocity N (m/sec),"
        "GPS Velocity U (m/sec)",
        "{local:%Y-%m-%d,%H:%M:%S},-03:00,{lat},{lon},3D,{tow},21.6,0.1,11.1,2",
        {"ve": 0.1, "vn": 11.1, "vd": -2},
    ),
    "u-center": (
        "Index,UTC,Lat,Lon,Alt (HAE),Alt (MSL)",
        "{k},{t:%H:%M:%S}.000 {t:%m/%d/%Y},{lat},{lon},530,500",
        {"altitude": 500, "height": 530},
    ),
    "RTKLIB above sea level": (
        "% (lat/lon/height=WGS84/geodetic,Q=1:fix,2:float,ns=# of satellites)\n"
        "%  UTC          latitude(deg) longitude(deg)  height(m)   Q  ns   sdn(m)   sde(m)   sdu(m)",
        "{t:%Y/%m/%d %H:%M:%S}.000  {lat}  {lon}   500.0   5   9   1.1   1.2   2.0",
        {"altitude": 500},
    ),
    "Movebank": (
        "event-id,visible,timestamp,location-long,location-lat,eobs:start-timestamp,study-local-timestamp",
        "{k},true,{t:%Y-%m-%d %H:%M:%S}.000,{lon},{lat},{t:%Y-%m-%d %H:%M}:00.000,{local:%Y-%m-%d %H:%M:%S}.000",
        {},
    ),
    "MarineCadastre": (
        "MMSI,BaseDateTime,LAT,LON,SOG,COG,Heading,Status",
        "366000001,{t:%Y-%m-%dT%H:%M:%S},{lat},{lon},-0.1,-59.6,511,0",
        {"speed": None, "course": 350},
    ),
    "Danish AIS": (
        "# Timestamp,Type of mobile,MMSI,Latitude,Longitude,Navigational status,SOG,COG,ETA",
        "{t:%d/%m/%Y %H:%M:%S},Class A,219000001,{lat},{lon},Unknown value,20,1,06/05/2024 08:00:00",
        {"speed": 20 * KNOT},
    ),
    "OpenSky": (
        "time,icao24,lat,lon,velocity,heading,baroaltitude,geoaltitude,lastposupdate,lastcontact",
        "{late},abc123,{lat},{lon},11,1,500,530,{unix}.0,{late}",
        {"altitude": 500, "height": 530},
    ),
    "OpenSky's REST": (
        "icao24,time_position,last_contact,longitude,latitude,baro_altitude,velocity,true_track,geo_altitude",
        "abc123,{unix},{late},{lon},{lat},500,11,1,530",
        {"altitude": 500, "height": 530, "course": 1},
    ),
    "Flightradar24 on the ground": (
        "Timestamp,UTC,Callsign,Position,Altitude,Speed,Direction",
        '{unix},{t:%Y-%m-%dT%H:%M:%SZ},AB1,"{lat},{lon}",0,20,1',
        {"altitude": None, "speed": 20 * KNOT},
    ),
    "Flightradar24's API": (
        "timestamp,lat,lon,alt,gspeed,vspeed,track,squawk",
        "{t:%Y-%m-%dT%H:%M:%SZ},{lat},{lon},2000,20,0,1,1200",
        {"altitude": 2000 * FOOT},
    ),
    "FlightAware": (
        "altitude,altitude_change,groundspeed,heading,latitude,longitude,timestamp,update_type",
        "20,-,20,1,{lat},{lon},{t:%Y-%m-%dT%H:%M:%SZ},A",
        {"altitude": 2000 * FOOT},
    ),
    "readsb": (
        "time,hex,alt_baro,alt_geom,gs,track,lat,lon",
        "{unix},abc123,ground,2000,20,1,{lat},{lon}",
        {"height": 2000 * FOOT, "speed": 20 * KNOT},
    ),
    "BaseStation": (
        "",
        "MSG,3,1,1,ABC123,1,{t:%Y/%m/%d,%H:%M:%S}.000,{t:%Y/%m/%d,%H:%M:%S}.050,,2000,,,{lat},{lon},,,0,0,0,0",
        {"altitude": 2000 * FOOT},
    ),
    "Garmin G1000": (
        '#airframe_info, log_version="1.00", airframe_name="Trainer"\n'
        "#yyy-mm-dd, hh:mm:ss,   hh:mm,  degrees,   degrees, ft msl,     kt, ft wgs,   enum\n"
        "  Lcl Date, Lcl Time, UTCOfst, Latitude, Longitude, AltMSL, GndSpd, AltGPS, GPSfix",
        "{local:%Y-%m-%d, %H:%M:%S},  -03:00, {lat}, {lon}, 2000, 20, 2100, 3D",
        {"altitude": 2000 * FOOT, "height": 2100 * FOOT},
    ),
    "Garmin G3X": (
        '#airframe_info,log_version="1.00",product="GDU 460"\n'
        "Date (yyyy-mm-dd),Time (hh:mm:ss),UTC Time (hh:mm:ss),UTC Offset (hh:mm),Latitude (deg),Longitude (deg),"
        "GPS Altitude (ft),GPS Fix Status,GPS Time of Week (sec),GPS Ground Speed (kt)\n"
        "Lcl Date,Lcl Time,UTC Time,UTCOfst,Latitude,Longitude,AltGPS,GPSfix,,GndSpd",
        "{local:%Y-%m-%d,%H:%M:%S},{t:%H:%M:%S},-03:00,{lat},{lon},2000,3D,{tow},20",
        {"altitude": 2000 * FOOT, "speed": 20 * KNOT},
    ),
    "FIT SDK": (
        "record.timestamp[s],record.position_lat[semicircles],record.position_long[semicircles],record.altitude[m]",
        "{fit},{lat31},{lon31},500",
        {"altitude": 500},
    ),
    "ulog2csv": (
        "timestamp,time_utc_usec,lat,lon,alt,s_variance_m_s,eph,cog_rad,fix_type",
        "{k}000000,{unix}000000,{lat7},{lon7},500000,0.3,1.5,-1.5707963,3",
        {"altitude": 500, "course": 270},
    ),
    "ArduPilot": (
        "TimeUS,I,Status,GMS,GWk,NSats,HDop,Lat,Lng,Alt,Spd,GCrs",
        "{k}000000,0,3,{tow}000,2312,9,0.9,{lat},{lon},500,11,1",
        {"altitude": 500},
    ),
}


@pytest.mark.parametrize("device", JOURNEYS)
def test_a_journey_comes_back_in_standard_units(tmp_path, device):
    header, row, expected = JOURNEYS[device]
    table = km.read(path := written(tmp_path, header, row))
    np.testing.assert_allclose(table[["lat", "lon"]].T, [LAT, LON], atol=1e-6, rtol=0)
    assert list(pd.to_datetime(table.time, utc=True)) == list(pd.date_range(START, periods=N, freq="s"))
    for name, value in expected.items():
        np.testing.assert_allclose(table[name], np.nan if value is None else value, rtol=1e-6)
    done = CliRunner().invoke(main, ["smooth", str(path), "-o", str(tmp_path / "out.csv")])
    assert done.exit_code == 0, done.output
    assert abs(pd.read_csv(tmp_path / "out.csv").lat - LAT).max() < 5e-5


@pytest.mark.parametrize(
    ("header", "row", "good", "lost"),
    [
        (*JOURNEYS["Garmin G1000"][:2], " 3D", " NoSoln"),
        (
            "timestamp,lat,lon,alt,gspeed,vspeed,squawk,source",
            "{unix},{lat},{lon},900,20,0,1000,ADSB",
            "ADSB",
            "ESTIMATED",
        ),
    ],
)
def test_a_position_that_was_not_measured_is_no_fix(tmp_path, header, row, good, lost):
    path = written(tmp_path, header, row)
    path.write_text(path.read_text().replace(good, lost, 5))
    assert km.read(path).lat.isna().tolist() == [True] * 5 + [False] * (N - 5)


def test_long_identifiers_stay_apart(tmp_path):
    table = km.read(written(tmp_path, "time,iccid", "{k},894450123456789012{k:02}"))
    assert table.iccid.tolist() == [f"894450123456789012{k:02}" for k in range(N)]


def test_a_clock_with_no_dates_keeps_its_zero(tmp_path):
    assert km.read(written(tmp_path, "time_ms,x", "5{k:02}0,1")).time[0] == pytest.approx(5)
    assert km.read(written(tmp_path, "time,x", "{t:%H:%M:%S},1")).time[0] == 12 * 3600


def test_kitti_needs_no_header(tmp_path):
    row = "{lat} {lon} 500.0" + " 0.0" * 10 + " 9.8" + " 0.0" * 5 + " 0.25" + " 0.0" * 3 + " 0.5 0.1 4 9 5 5 6"
    table = km.read(written(tmp_path, "", row))
    assert table.loc[0, ["altitude", "az", "gz", "accuracy"]].tolist() == [500, 9.8, 0.25, 0.5]


WRIST = "time,seconds_elapsed,rotationRateX,rotationRateY,rotationRateZ,gravityX,gravityY,gravityZ,"
WRIST += "accelerationX,accelerationY,accelerationZ"


@pytest.mark.parametrize(
    ("header", "row"),
    [
        (WRIST, "{unix}000000000,{k},0,0,0.25,0,0,-1,-0.5,0,0"),
        (WRIST, f"{{unix}}000000000,{{k}},0,0,0.25,0,0,{G},{G / 2},0,0"),
        (WRIST + ",devicelocation", f"{{unix}}000000000,{{k}},0,0,0.25,0,0,{-G},-0.5,0,0,left"),
        (WRIST + ",devicelocation", f"{{unix}}000000000,{{k}},0,0,0.25,0,0,{G},{G / 2},0,0,left"),
        ("TimeUS,I,GyrX,GyrY,GyrZ,AccX,AccY,AccZ", f"{{k}}000000,0,0,0,-0.25,{G / 2},0,{-G}"),
        (
            "timestamp," + ",".join(f"{name}[{k}]" for name in ("gyro_rad", "accelerometer_m_s2") for k in range(3)),
            f"{{k}}000000,0,0,-0.25,{G / 2},0,{-G}",
        ),
        (
            "PacketCounter,SampleTimeFine,Acc_X,Acc_Y,Acc_Z,Gyr_X,Gyr_Y,Gyr_Z,Quat_q0",
            f"{{k}},,{G / 2},0,{G},0,0,0.25,1",
        ),
    ],
)
def test_a_level_sensor_speeds_up_and_turns_left(tmp_path, header, row):
    table = km.read(written(tmp_path, header, row))
    np.testing.assert_allclose(table[["gz", "ax", "az"]], [[0.25, G / 2, G]] * N)


@pytest.mark.parametrize(("ticks", "seconds", "rate"), [("{k}0000", 0.01, np.radians(2)), ("{k}00", 0.01, 2)])
def test_an_xsens_with_no_attitude_is_known_by_its_clock(tmp_path, ticks, seconds, rate):
    header = "PacketCounter,SampleTimeFine,Acc_X,Acc_Y,Acc_Z,Gyr_X,Gyr_Y,Gyr_Z"
    table = km.read(written(tmp_path, header, "{k}," + ticks + ",0,0,9.8,0,0,2"))
    np.testing.assert_allclose(table.time, np.arange(N) * seconds)
    np.testing.assert_allclose(table.gz, rate)


def test_a_ros_stamp_keeps_its_nanoseconds(tmp_path):
    names = [f"{sensor}.{axis}" for sensor in ("angular_velocity", "linear_acceleration") for axis in "xyz"]
    header = ",".join(["header.stamp.sec", "header.stamp.nanosec", *names])
    table = km.read(written(tmp_path, header, "{unix},250000000,0,0,0,0,0,9.8"))
    assert table.time[1] == START + timedelta(seconds=1.25) and table.shape[1] == 7


def gnss_log(tmp_path):
    """A phone at rest, tilted by 30 degrees about x, whose own magnets are stronger than the Earth's field."""
    clocks = "utcTimeMillis,elapsedRealtimeNanos"
    lines = ["# Fix,Provider,LatitudeDegrees,LongitudeDegrees,AccuracyMeters,UnixTimeMillis"]
    for kind, unit, bias in (("Accel", "Mps2", "Bias"), ("Gyro", "RadPerSec", "Drift"), ("Mag", "MicroT", "Bias")):
        raw, offsets, calibrated = (",".join(x + axis + unit for axis in "XYZ") for x in ("Uncal" + kind, bias, kind))
        lines += [f"# Uncal{kind},{clocks},{raw},{offsets}", f"# {kind},{clocks},{calibrated}"]
    for k, (x, y, z) in enumerate(np.random.default_rng(0).normal(0, 0.002, (500, 3))):
        stamp = f"{UNIX * 1000 + 10 * k},{5000 + 10 * k}"
        lines += [f"UncalGyro,{stamp}000000,{x},{y},{z},0,0,0", f"Accel,{stamp}300000,{z},{G / 2 + x},{8.4928 + y}"]
        lines += [f"UncalMag,{stamp}700000,{200 + x},{100 + y},{-25 + z},200,100,20"] * (k % 2)
    (path := tmp_path / "gnss_log.txt").write_text("\n".join(lines))
    return path


def test_each_sensor_of_a_gnss_log_joins_the_gyro(tmp_path):
    with (path := gnss_log(tmp_path)).open("rb") as file:
        table = standardize(read_sensor_rows(file, path, "utf-8").frame).frame
    assert (table.height, table["mx"].count()) == (500, 249)
    found = table.select("gx", "ay", "mx", "my", "mz").mean().row(0)
    np.testing.assert_allclose(found, [0, G / 2, 0, 0, -45], atol=0.01)


def test_a_gnss_log_is_oriented(tmp_path):
    done = CliRunner().invoke(main, ["orient", str(gnss_log(tmp_path)), "-o", str(tmp_path / "out.csv")])
    assert done.exit_code == 0 and "Took mag" in done.output and "with gravity" not in done.output, done.output
    assert pd.read_csv(tmp_path / "out.csv").roll.median() == pytest.approx(30, abs=0.5)
