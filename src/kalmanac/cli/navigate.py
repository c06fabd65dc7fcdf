"""`kalmanac navigate`."""

from pathlib import Path
from typing import Any

import click

from ..tables.columns.errors import TableError
from . import common

_ANGLES = "ROLL,PITCH,YAW"


@click.command()
@click.argument("paths", metavar="IN...", nargs=-1, required=True, type=common.PATH)
@common.output_option
@click.option("--plot", metavar="FIG", type=common.PATH, help="Draw the route, its outages and its error bars.")
@click.option("--causal", is_flag=True, help="Use no later row for any row, as a live filter would.")
@click.option("--attitude", metavar=_ANGLES, help="The IMU's, in degrees, at the first fix. Yaw is from east to north.")
@click.option("--mounting", metavar=_ANGLES, help="The IMU's, in degrees, on the vehicle's forward, left and up.")
@click.option("--lever-arm", metavar="X,Y,Z", help="Metres from the IMU to the antenna, on the IMU's axes.")
@click.option("--clock-offset", metavar="SECONDS", type=float, help="What to add to the IMU's times.")
@click.option("--gyro-noise", metavar="N", type=float, help="In rad/s/sqrt(Hz), with the vibration.")
@click.option("--accel-noise", metavar="N", type=float, help="In m/s2/sqrt(Hz), with the vibration.")
@click.option("--fix-noise", metavar="METRES", type=float, help="A fix's error on each level axis.")
@click.option("--rolls/--no-rolls", default=None, help="Whether the vehicle rolls without slipping, as a car does.")
@common.imu_options
@click.option("--roles", metavar="ROLE=NAME,...", help="The fixes' columns, as in lat=Y,lon=X,height=Z.")
@click.option("--units", metavar="NAME=UNIT,...", help="Their units, as in Y=1e-7,Z=ft.")
@click.option("--wheel-speed", metavar="NAME", help="The column of the wheels' speed.")
@click.option("--wheel-unit", metavar="UNIT", help="m/s, km/h, mph or knots. By default the header's, else m/s.")
@click.option("--no-wheel", is_flag=True, help="Ignore the wheels' speed.")
@click.option("--time", metavar="NAME", help="The time column of the IMU's table.")
@common.time_format_option
@click.option("--interval", metavar="SECONDS", type=float, help="The time between its rows, if it has no times.")
@click.option("--gnss-time", metavar="NAME", help="The time column of the fixes.")
@click.option("--gnss-time-format", metavar="FORM", help="As --time-format, for the fixes.")
@click.option("--wheel-time", metavar="NAME", help="The time column of the wheels.")
@click.option("--wheel-time-format", metavar="FORM", help="As --time-format, for the wheels.")
@click.option("--imu-topic", metavar="NAME", help="The IMU's table, in a file that has several.")
@click.option("--gnss-topic", metavar="NAME", help="Likewise, the fixes'.")
@click.option("--wheel-topic", metavar="NAME", help="Likewise, the wheels'.")
@common.decimal_option
@common.encoding_option
def navigate(paths: tuple[Path, ...], output: Path | None, plot: Path | None, **options: Any) -> None:
    """Fuse GNSS with an IMU into a full trajectory.

    IN is a log of an IMU, one of GNSS fixes and, optionally, one of wheel speed, in any order; or one table, ROS bag
    or PX4 log that has them all. OUT has the position, velocity and orientation, with their uncertainty, at each row
    of the IMU. It may be .csv, .tsv, .parquet, .gpx or .geojson.

    The attitude, mounting, lever arm, clock offset and noise are found from the log, and reported. Each can be given
    instead, as the summary writes it.
    """
    from ..tables import formats
    from .navigate_files import navigate_files

    if len(paths) > 3:
        raise click.UsageError("give at most three logs: of the IMU, the fixes and the wheels")
    if options["no_wheel"] and any(value for name, value in options.items() if name.startswith("wheel_")):
        raise click.UsageError("give --no-wheel or the options of the wheels, not both")
    common.require_targets(paths, output, formats.WRITERS, plot)
    try:
        with common.progress_bar("navigating", 0, 1) as progress:
            summary = navigate_files(list(dict.fromkeys(paths)), output, plot, options, progress)
    except TableError as error:
        raise click.ClickException(error.naming(common.flag(error.option))) from None
    common.report(summary + common.wrote(output, plot), output)
