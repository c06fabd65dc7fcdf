"""Text whose names, units or rate stand somewhere other than one plain row."""

from io import BytesIO
from pathlib import Path

import pytest

import kalmanac as km
from kalmanac.tables.formats.delimited import read_delimited

LEGEND = "% program : RTKPOST\n% (lat/lon/height=WGS84/ellipsoidal,Q=1:fix,2:float,ns=# of satellites)\n"
KINDS = "# Raw,utcTimeMillis,Svid\n#\n# Fix,Provider,Latitude,Longitude\n#\nRaw,1,2\nFix,GPS,44,11\nRaw,3,4\n"
XSENS = "// Start Time: Unknown\n// Update Rate: 50.0Hz\n"


def read(text):
    return read_delimited(BytesIO(text.encode()), Path("log.txt"), "utf-8")


@pytest.mark.parametrize(
    ("header", "row", "expected"),
    [
        (LEGEND + "%  GPST   latitude(deg)  Q", "2024/05/14 12:00:18.000  44.1  1", "2024/05/14 12:00:18.000"),
        (LEGEND + "%  GPST   latitude(deg)  Q", "2314 216018.500  44.1  1", "2024/05/14 12:00:18.500"),
        (LEGEND + "%  GPST  , latitude(deg), Q", "2314,216018.500, 44.1, 1", "2024/05/14 12:00:18.500"),
        (LEGEND + "%  GPST  , latitude(deg), Q", "2024/05/14 12:00:18.000, 44.1, 1", "2024/05/14 12:00:18.000"),
    ],
)
def test_rtklib_has_one_time_column(header, row, expected):
    frame = read(header + f"\n{row}" * 9).frame
    assert frame.row(0, named=True) == {"GPST": expected, "latitude(deg)": "44.1", "Q": "1"}


@pytest.mark.parametrize(
    ("header", "row", "names"),
    [
        ("# time x y", "1 2 3", "time|x|y"),
        ("time x", "2024-05-14 12:00:00 3", "time|x"),
        ("#,time,x", "1,2,3", "unnamed_1|time|x"),
        (
            "#info, v=1\n#hh:mm:ss, degrees, ft msl\n Time, Lat, Alt",
            "10:00:00, 2, 3",
            "Time [hh:mm:ss]|Lat [degrees]|Alt [ft msl]",
        ),
        ("# taken, by, Ann\ntime,x,y", "1,2,3", "time|x|y"),
        ("scorer,n,n,n,n\nbodyparts,a,a,b,b\ncoords,x,y,x,y", "0,1,2,3,4", "frame|a_x|a_y|b_x|b_y"),
        (
            ",hip,,knee,\ntime,X,Y,X,Y\ns,mm,mm,mm,mm",
            "0,1,2,3,4",
            "time [s]|hip_X [mm]|hip_Y [mm]|knee_X [mm]|knee_Y [mm]",
        ),
        ("My log,,\ntime,x,x", "0,1,2", "time|x|x_2"),
        (
            "Geolife trajectory\nWGS 84\nFeet\nReserved 3\n0,2,255\n0",
            "44,11,0,3,4.5,2024-05-14,12:00:00",
            "lat|lon|zero|altitude [ft]|days|date|time",
        ),
    ],
)
def test_the_names_stand_over_their_cells(header, row, names):
    assert "|".join(read(header + f"\n{row}" * 9).frame.columns) == names


def test_ros_2_csv_with_no_header_is_known_by_its_shape():
    frame = read(("1715688000,5000,gps,0,1,44.0,11.0,200.0," + "0.0," * 9 + "2\n") * 3).frame
    assert frame.select("header.stamp.nanosec", "longitude").row(0) == ("5000", "11.0")
    frame = read(("1715688000,5000,imu,0.0,0.0,0.0,1.0," + ",".join(map(str, range(33))) + "\n") * 3).frame
    assert frame.select("angular_velocity.x", "linear_acceleration.z").row(0) == ("9", "23")


def test_one_kind_of_row_is_read_with_its_own_lines():
    assert read(KINDS).frame.rows() == [("Fix", "GPS", "44", "11")]
    assert read(KINDS).lines.tolist() == [6]
    with pytest.raises(km.DataError, match="line 8: has 5 cells"):
        read(KINDS + "Fix,GPS,44,11,9\n")
    with pytest.raises(km.DataError, match="'Raw', 'Fix'; choose one with --topic"):
        read(KINDS.replace("Latitude", "Northing"))
    with pytest.raises(km.DataError, match="has no 'Fix' rows"):
        read(KINDS.replace("Fix,GPS,44,11\n", ""))


def test_a_rate_in_the_header_stands_in_for_times_and_lost_packets_leave_a_gap():
    assert read(XSENS + "PacketCounter\tAcc_X\n1\t0.1\n2\t0.2\n3\t0.1\n").settled == {"interval": 0.02}
    assert read(XSENS + "time\tAcc_X\n0\t0.1\n0.02\t0.2\n0.04\t0.1\n").settled == {}
    rows = "".join(f"{k}\t0.1\n" for k in (65533, 65534, 65535, 0, 3))
    assert read(XSENS + "PacketCounter\tAcc_X\n" + rows).frame["time [s]"].to_list() == [0, 0.02, 0.04, 0.06, 0.12]
