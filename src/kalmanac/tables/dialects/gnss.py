"""Receivers, phones, trackers and feeds. What any header says for itself, such as its unit, needs no row here."""

from math import degrees, tau

from .dialect import Dialect, NoFix, Term, TimeColumn
from .units import FOOT, KNOT, SEMICIRCLE


def _dialect(
    name: str,
    known_by: tuple[str, ...],
    no_fix: tuple[NoFix, ...] = (),
    no_height: tuple[NoFix, ...] = (),
    tracks: tuple[str, ...] = (),
    clocks: tuple[TimeColumn, ...] = (),
    **columns: str | Term,
) -> Dialect:
    terms = {role: (Term(term) if isinstance(term, str) else term,) for role, term in columns.items()}
    return Dialect(
        name, known_by, terms, no_fix=no_fix, no_height=no_height, tracks=tracks, clocks=clocks, is_loose=True
    )


def _counts(header: str, scale: float) -> Term:
    return Term(header, scale, if_whole=True)


def _variance(header: str) -> Term:
    return Term(header, is_variance=True)


GNSS: list[Dialect] = [
    *(
        _dialect(
            "ROS NavSatFix",
            (mark, "latitude", "longitude"),
            no_fix=(NoFix("status.status", (-1,)), NoFix("status", (-1,))),  # -2 only says that no status was set
            clocks=(
                TimeColumn("field.header.stamp", "ns"),
                TimeColumn("header.stamp.sec", "s"),
                TimeColumn("header.stamp.secs", "s"),
            ),
            lat="latitude",
            lon="longitude",
            height="altitude",
            sde=_variance("position_covariance0"),
            sdn=_variance("position_covariance4"),
            sdu=_variance("position_covariance8"),
        )
        for mark in ("status.status", "position_covariance_type")
    ),
    *(
        _dialect(
            "u-blox",
            (mark, "hAcc", "lat", "lon"),
            # Type 1 is dead reckoning alone, and 5 is time alone.
            no_fix=(
                NoFix("fixType", (0, 1, 5)),
                NoFix("gnssFixOk", (0,)),
                NoFix("flags", tuple(range(0, 256, 2))),  # whose lowest bit is gnssFixOK
                NoFix("invalidLlh", (1,)),
            ),
            no_height=(NoFix("fixType", (2,)),),
            lat=_counts("lat", 1e-7),
            lon=_counts("lon", 1e-7),
            altitude=_counts("hMSL", 1e-3),
            height=_counts("height", 1e-3),
            accuracy=_counts("hAcc", 1e-3),
            sdu=_counts("vAcc", 1e-3),
            speed=_counts("gSpeed", 1e-3),
            course=_counts("headMot", 1e-5),
            vn=_counts("velN", 1e-3),
            ve=_counts("velE", 1e-3),
            vd=_counts("velD", 1e-3),
            sdv=_counts("sAcc", 1e-3),
        )
        for mark in ("iTOW", "hMSL")
    ),
    _dialect("u-blox", ("iTOW", "hAcc", "gSpeed", "headAcc"), course=_counts("heading", 1e-5)),  # as ROS names headMot
    *(
        _dialect(
            "u-center",
            ("Lat", "Lon", *marks),
            clocks=(TimeColumn("UTC", "%T%.f %m/%d/%Y"),),
            altitude="Alt (MSL)",
            height="Alt (HAE)",
            accuracy="PACC H",
        )
        for marks in (("Alt (HAE)",), ("Index", "UTC", "Alt (MSL)"))
    ),
    _dialect(
        "RTKLIB",
        ("Q", "ns", "sdn(m)", "sde(m)"),
        no_fix=(NoFix("Q", (0, 7)),),
        lat="latitude",
        lon="longitude",
        height="height(m)",
        altitude="altitude(m)",
        sdn="sdn(m)",
        sde="sde(m)",
        sdu="sdu(m)",
        vn="vn(m/s)",
        ve="ve(m/s)",
        vd=Term("vu(m/s)", -1),
    ),
    _dialect(
        "Android GnssLogger",
        ("Provider", "LatitudeDegrees", "AccuracyMeters"),
        clocks=(TimeColumn("UnixTimeMillis", "ms"),),
        lat="LatitudeDegrees",
        lon="LongitudeDegrees",
        height="AltitudeMeters",
        accuracy="AccuracyMeters",
        sdu="VerticalAccuracyMeters",
        speed="SpeedMps",
        course="BearingDegrees",
    ),
    _dialect(
        "Android GnssLogger",
        ("Provider", "Latitude", "(UTC)TimeInMs"),
        clocks=(TimeColumn("(UTC)TimeInMs", "ms"),),
        height="Altitude",
        speed="Speed",
    ),
    _dialect(
        "iOS SensorLog",
        ("locationLatitude", "locationLongitude", "locationTimestamp_since1970"),
        no_fix=(NoFix("locationHorizontalAccuracy", below=0),),
        no_height=(NoFix("locationVerticalAccuracy", (0,), below=0),),
        clocks=(TimeColumn("loggingTime"), TimeColumn("locationTimestamp_since1970", "s")),
        lat="locationLatitude",
        lon="locationLongitude",
        altitude="locationAltitude",
        accuracy="locationHorizontalAccuracy",
        speed=Term("locationSpeed", missing=(-1,)),
        course=Term("locationCourse", missing=(-1,)),
    ),
    *(
        _dialect(
            "Sensor Logger",
            ("seconds_elapsed", "horizontalAccuracy", "latitude", "longitude", course),
            no_fix=(NoFix("horizontalAccuracy", below=0),),
            no_height=(NoFix("verticalAccuracy", below=0),),
            clocks=(TimeColumn("time"),),
            altitude=altitude,
            height=height,
            accuracy="horizontalAccuracy",
            speed=Term("speed", missing=(-1,)),
            course=Term(course, missing=(-1,)),
        )
        # A phone, then a watch: they mean different things by `altitude`.
        for course, altitude, height in (
            ("bearing", "altitudeAboveMeanSeaLevel", "altitude"),
            ("course", "altitude", "ellipsoidalAltitude"),
        )
    ),
    *(
        _dialect(
            "phyphox",
            ("Time (s)", "Latitude (°)", "Direction (°)", "Horizontal Accuracy (m)"),
            no_height=(NoFix("Vertical Accuracy", below=0),),
            altitude=altitude,
            height="Altitude WGS84 (m)",
            accuracy="Horizontal Accuracy (m)",
            speed=Term(speed, missing=(-1,)),
            course=Term("Direction (°)", missing=(-1,)),
        )
        for altitude, speed in (("Height (m)", "Velocity (m/s)"), ("Altitude (m)", "Speed (m/s)"))
    ),
    _dialect(
        "Movebank",
        ("location-lat", "location-long"),
        no_fix=(NoFix("visible", ("false", 0)), NoFix("eobs:status", ("B", "C", "D"))),
        no_height=(NoFix("eobs:type-of-fix", (2,)),),
        tracks=("individual-local-identifier", "tag-local-identifier"),
        clocks=(TimeColumn("timestamp"),),
        lat="location-lat",
        lon="location-long",
        altitude="height-above-msl",
        height="height-above-ellipsoid",
        accuracy="eobs:horizontal-accuracy-estimate",
        speed="ground-speed",
        course="heading",  # of the tag's motion
    ),
    _dialect("Movebank", ("location-lat", "location-long"), accuracy="location-error-numerical"),
    *(
        _dialect(
            name,
            ("MMSI", mark),
            tracks=("MMSI",),
            clocks=clocks,
            # Some years of MarineCadastre's files have these fields' bits read as signed.
            speed=Term("SOG", KNOT, (102.3,), period=102.4),
            course=Term("COG", missing=(360,), period=409.6),
        )
        for name, mark, clocks in (
            ("AIS", "SOG", ()),
            ("AIS", "BaseDateTime", ()),
            ("AIS", "Type of mobile", (TimeColumn("Timestamp", "dmy"),)),  # the Danish Maritime Authority's
        )
    ),
    _dialect(
        "AIS, from pyais",
        ("mmsi", "turn", "speed", "course"),
        tracks=("mmsi",),
        accuracy=Term("accuracy", missing=(0, 1)),  # a flag, and no radius
        speed=Term("speed", KNOT, (102.3,)),
        course=Term("course", missing=(360,)),
    ),
    *(
        _dialect(
            "OpenSky",
            ("icao24", altitude),
            tracks=("icao24",),
            # A state vector repeats the last position until another is heard.
            clocks=(TimeColumn(heard),),
            height=height,
            altitude=altitude,
            speed="velocity",
            course=course,
        )
        for altitude, height, course, heard in (
            ("baroaltitude", "geoaltitude", "heading", "lastposupdate"),
            ("baro_altitude", "geo_altitude", "true_track", "time_position"),
        )
    ),
    _dialect(
        "OpenSky, from traffic",
        ("icao24", "groundspeed", "vertical_rate"),
        tracks=("icao24",),
        height=Term("geoaltitude", FOOT),
        altitude=Term("altitude", FOOT),
        speed=Term("groundspeed", KNOT),
        course="track",
    ),
    _dialect(
        "Flightradar24",
        ("Callsign", "Position", "Altitude", "Direction"),
        lat="Position",
        lon="Position",
        altitude=Term("Altitude", FOOT, (0,)),  # on the ground, however high that is
        speed=Term("Speed", KNOT),
        course="Direction",
    ),
    _dialect(
        "Flightradar24",
        ("gspeed", "vspeed", "squawk"),
        no_fix=(NoFix("source", ("ESTIMATED",)),),
        tracks=("fr24_id",),
        altitude=Term("alt", FOOT, (0,)),
        speed=Term("gspeed", KNOT),
        course="track",
    ),
    _dialect(
        "Flightradar24",
        ("snapshot_id", "radar_id", "altitude"),
        tracks=("flight_id",),
        clocks=(TimeColumn("snapshot_id", "s"),),
        altitude=Term("altitude", FOOT, (0,)),
        speed=Term("speed", KNOT),
        course="heading",
    ),
    _dialect(
        "FlightAware",
        ("altitude_change", "groundspeed", "update_type"),
        no_fix=(NoFix("update_type", ("P", "V")),),  # projected, and virtual
        tracks=("fa_flight_id",),
        altitude=Term("altitude", 100 * FOOT),
        speed=Term("groundspeed", KNOT),
    ),
    _dialect(
        "readsb and ADS-B Exchange",
        ("alt_baro", "gs"),
        tracks=("hex",),
        altitude=Term("alt_baro", FOOT, ("ground",)),
        height=Term("alt_geom", FOOT),
        speed=Term("gs", KNOT),
        course="track",
    ),
    _dialect(
        "BaseStation",
        ("hex_ident", "transmission_type"),
        tracks=("hex_ident",),
        clocks=(TimeColumn("generated"),),
        altitude=Term("altitude", FOOT),
        speed=Term("ground_speed", KNOT),
        course="track",
    ),
    _dialect(
        "Garmin avionics",
        ("Lcl Date", "Lcl Time", "Latitude"),
        no_fix=(NoFix("GPSfix", ("NoSoln", "DR")),),
        no_height=(NoFix("GPSfix", ("2D",)),),
        altitude=Term("AltMSL", FOOT),
        speed=Term("GndSpd", KNOT),
    ),
    # A G1000's AltGPS is above the ellipsoid. A G3X has no AltMSL, and gives that as AltGPS.
    _dialect("Garmin avionics", ("Lcl Date", "Latitude", "AltMSL"), height=Term("AltGPS", FOOT)),
    _dialect("Garmin avionics", ("Lcl Date", "Latitude"), altitude=Term("AltGPS", FOOT)),
    _dialect(
        "Garmin avionics",
        ("GPS Fix Status", "GPS Ground Speed", "GPS Time of Week"),
        speed=Term("GPS Ground Speed (kt)", KNOT),
        course="GPS Ground Track",
        vn="GPS Velocity N (m/sec)",
        ve="GPS Velocity E (m/sec)",
        vd=Term("GPS Velocity U (m/sec)", -1),
    ),
    _dialect(
        "Garmin FIT records",
        ("position_lat", "position_long"),
        clocks=(TimeColumn("record.timestamp[s]", "fit"),),
        altitude="altitude",
        lat=_counts("position_lat", SEMICIRCLE),
        lon=_counts("position_long", SEMICIRCLE),
    ),
    _dialect(
        "Blackbox",  # of Betaflight and INAV
        ("GPS_coord[0]", "GPS_coord[1]"),
        lat=_counts("GPS_coord[0]", 1e-7),
        lon=_counts("GPS_coord[1]", 1e-7),
        course="GPS_ground_course",
    ),
    _dialect("KITTI OXTS", ("vf", "vl", "vu", "pos_accuracy"), accuracy="pos_accuracy", vd=Term("vu", -1)),
    _dialect("Geolife", ("lat", "lon", "zero", "days"), altitude=Term("altitude", FOOT, (-777,))),
    *(
        _dialect(
            "PX4",
            (lat.header, "eph", "s_variance_m_s"),
            no_fix=(NoFix("fix_type", (8,), below=2),),  # 8 is extrapolated
            no_height=(NoFix("fix_type", (2,)),),
            clocks=(TimeColumn("time_utc_usec", "us"), TimeColumn("timestamp", "us")),
            lat=lat,
            lon=lon,
            altitude=altitude,
            height=height,
            accuracy="eph",
            sdu="epv",
            speed="vel_m_s",
            course=Term("cog_rad", degrees(1), period=tau),
            vn="vel_n_m_s",
            ve="vel_e_m_s",
            vd="vel_d_m_s",
            sdv="s_variance_m_s",
        )
        for lat, lon, altitude, height in (
            (_counts("lat", 1e-7), _counts("lon", 1e-7), _counts("alt", 1e-3), _counts("alt_ellipsoid", 1e-3)),
            (Term("latitude_deg"), Term("longitude_deg"), Term("altitude_msl_m"), Term("altitude_ellipsoid_m")),
        )
    ),
    _dialect(
        "MAVLink GPS_RAW_INT",
        ("time_usec", "fix_type", "satellites_visible", "eph"),
        no_fix=(NoFix("fix_type", below=2),),
        no_height=(NoFix("fix_type", (2,)),),
        lat=_counts("lat", 1e-7),
        lon=_counts("lon", 1e-7),
        altitude=_counts("alt", 1e-3),
        speed=Term("vel", 1e-2, (65_535,), if_whole=True),
        course=Term("cog", 1e-2, (65_535,), if_whole=True),
        hdop=Term("eph", 1e-2, (65_535,), if_whole=True),
        accuracy=Term("h_acc", 1e-3, (0,), if_whole=True),
    ),
    _dialect(
        "ArduPilot",
        ("GMS", "GWk", "Lat", "Lng"),
        no_fix=(NoFix("Status", below=2),),
        no_height=(NoFix("Status", (2,)),),
        tracks=("I",),
        lat=_counts("Lat", 1e-7),
        lon=_counts("Lng", 1e-7),
        speed="Spd",
        course="GCrs",
    ),
]
