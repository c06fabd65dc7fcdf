"""Receivers, phones, trackers and feeds. What any header says for itself, such as its unit, needs no row here."""

from .dialect import Dialect, NoFix, Term, TimeColumn
from .units import FOOT, SEMICIRCLE

KNOT = 1852 / 3600


def _dialect(
    name: str,
    known_by: tuple[str, ...],
    no_fix: tuple[NoFix, ...] = (),
    tracks: tuple[str, ...] = (),
    clocks: tuple[TimeColumn, ...] = (),
    **columns: str | Term,
) -> Dialect:
    terms = {role: (Term(term) if isinstance(term, str) else term,) for role, term in columns.items()}
    return Dialect(name, known_by, terms, no_fix=no_fix, tracks=tracks, clocks=clocks, is_loose=True)


def _counts(header: str, scale: float) -> Term:
    return Term(header, scale, if_whole=True)


def _variance(header: str) -> Term:
    return Term(header, is_variance=True)


GNSS: list[Dialect] = [
    *(
        _dialect(
            "ROS NavSatFix",
            (mark, "latitude", "longitude"),
            no_fix=(NoFix("status.status", below=0), NoFix("status", below=0)),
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
            no_fix=(NoFix("fixType", (0, 1, 5)), NoFix("gnssFixOk", (0,)), NoFix("invalidLlh", (1,))),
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
    _dialect("u-center", ("Lat", "Lon", "Alt (HAE)"), altitude="Alt (MSL)", height="Alt (HAE)", accuracy="PACC H"),
    _dialect(
        "RTKLIB",
        ("Q", "ns", "sdn(m)", "sde(m)"),
        no_fix=(NoFix("Q", (0, 7)),),
        lat="latitude",
        lon="longitude",
        height="height(m)",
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
    _dialect("Android GnssLogger", ("Provider", "Latitude", "(UTC)TimeInMs"), height="Altitude", speed="Speed"),
    _dialect(
        "iOS SensorLog",
        ("locationLatitude", "locationLongitude", "locationTimestamp_since1970"),
        no_fix=(NoFix("locationHorizontalAccuracy", below=0),),
        clocks=(TimeColumn("loggingTime"), TimeColumn("locationTimestamp_since1970", "s")),
        lat="locationLatitude",
        lon="locationLongitude",
        altitude="locationAltitude",
        accuracy="locationHorizontalAccuracy",
        speed=Term("locationSpeed", missing=(-1,)),
        course=Term("locationCourse", missing=(-1,)),
    ),
    _dialect(
        "Sensor Logger",
        ("seconds_elapsed", "horizontalAccuracy", "latitude", "longitude"),
        altitude="altitudeAboveMeanSeaLevel",
        accuracy="horizontalAccuracy",
        speed=Term("speed", missing=(-1,)),
        course=Term("bearing", missing=(-1,)),
    ),
    _dialect(
        "phyphox",
        ("Time (s)", "Latitude (°)", "Direction (°)", "Horizontal Accuracy (m)"),
        altitude="Height (m)",
        height="Altitude WGS84 (m)",
        accuracy="Horizontal Accuracy (m)",
        speed=Term("Velocity (m/s)", missing=(-1,)),
        course=Term("Direction (°)", missing=(-1,)),
    ),
    _dialect(
        "Movebank",
        ("location-lat", "location-long"),
        no_fix=(NoFix("visible", ("false", 0)),),
        tracks=("individual-local-identifier", "tag-local-identifier"),
        lat="location-lat",
        lon="location-long",
        altitude="height-above-msl",
        height="height-above-ellipsoid",
        accuracy="eobs:horizontal-accuracy-estimate",
        speed="ground-speed",
    ),
    *(
        _dialect(
            name,
            ("MMSI", mark),
            tracks=("MMSI",),
            clocks=clocks,
            speed=Term("SOG", KNOT, (102.3,)),
            course=Term("COG", missing=(360,)),
        )
        for name, mark, clocks in (
            ("AIS", "SOG", ()),
            ("AIS", "BaseDateTime", ()),
            ("AIS", "Type of mobile", (TimeColumn("Timestamp", "dmy"),)),  # the Danish Maritime Authority's
        )
    ),
    _dialect(
        "OpenSky",
        ("icao24", "baroaltitude"),
        tracks=("icao24",),
        height="geoaltitude",
        altitude="baroaltitude",
        speed="velocity",
        course="heading",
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
        altitude=Term("Altitude", FOOT),
        speed=Term("Speed", KNOT),
        course="Direction",
    ),
    _dialect(
        "Garmin avionics",
        ("Lcl Date", "Lcl Time", "Latitude"),
        altitude=Term("AltMSL", FOOT),
        height=Term("AltGPS", FOOT),
        speed=Term("GndSpd", KNOT),
    ),
    _dialect(
        "Garmin FIT records",
        ("position_lat", "position_long"),
        lat=_counts("position_lat", SEMICIRCLE),
        lon=_counts("position_long", SEMICIRCLE),
    ),
    _dialect("Geolife", ("lat", "lon", "zero", "days"), altitude=Term("altitude", FOOT, (-777,))),
    *(
        _dialect(
            "PX4",
            (lat.header, "eph", "s_variance_m_s"),
            no_fix=(NoFix("fix_type", (8,), below=2),),  # 8 is extrapolated
            clocks=(TimeColumn("time_utc_usec", "us"), TimeColumn("timestamp", "us")),
            lat=lat,
            lon=lon,
            altitude=altitude,
            height=height,
            accuracy="eph",
            sdu="epv",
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
        lat=_counts("lat", 1e-7),
        lon=_counts("lon", 1e-7),
        altitude=_counts("alt", 1e-3),
        hdop=Term("eph", 1e-2, (65_535,), if_whole=True),
        accuracy=Term("h_acc", 1e-3, (0,), if_whole=True),
    ),
    _dialect(
        "ArduPilot",
        ("GMS", "GWk", "Lat", "Lng"),
        no_fix=(NoFix("Status", below=2),),
        tracks=("I",),
        lat=_counts("Lat", 1e-7),
        lon=_counts("Lng", 1e-7),
        speed="Spd",
        course="GCrs",
    ),
]
