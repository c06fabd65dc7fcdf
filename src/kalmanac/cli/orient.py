"""`kalmanac orient`."""

from pathlib import Path
from typing import Any

import click

from . import common

_CLOCKS = {"time", "interval"}  # options of which only one can hold


@click.command()
@common.input_argument
@common.output_option
@common.imu_options
@click.option("--causal", is_flag=True, help="Use no later row for any row, as a live filter would.")
@click.option(
    "--frame",
    "world",
    type=click.Choice(["enu", "ned"], case_sensitive=False),
    help="The world's axes: east-north-up (the default), or north-east-down, in which yaw is a compass heading.",
)
@click.option("--declination", metavar="DEGREES", type=float, help="How far magnetic north is east of true north.")
@click.option("--mag", metavar="X,Y,Z", help="The magnetometer's columns.")
@click.option("--no-mag", is_flag=True, help="Ignore the magnetometer. Yaw then starts at zero.")
@click.option("--time", metavar="NAME", help="The time column.")
@common.time_format_option
@click.option("--interval", metavar="SECONDS", type=float, help="The time between rows, in place of a time column.")
@common.topic_option
@common.decimal_option
@common.encoding_option
def orient(path: Path, output: Path | None, no_mag: bool, encoding: str, **options: Any) -> None:
    """Find the orientation of an IMU from its log.

    IN is a table with time, gyro, accelerometer and, optionally, magnetometer columns. OUT has the quaternion from
    the sensor's frame to the world's, roll, pitch and yaw in degrees, their uncertainty, and the gyro's bias.
    """
    from ..jobs.orientation.table import orient_frame
    from ..tables import formats

    columns = {sensor: options.pop(sensor) for sensor in ("gyro", "accel", "mag")}
    units = {sensor: options.pop(f"{sensor}_unit") for sensor in ("gyro", "accel")}
    counts = {sensor: options.pop(f"{sensor}_counts") for sensor in ("gyro", "accel")}
    if no_mag and columns.pop("mag") is not None:
        raise click.UsageError("give --mag or --no-mag, not both")
    formats.writer_for(output, path)
    source = formats.read_table(path, encoding, options.pop("topic"), needs=("gx", "ax"))
    given = common.given_options(options, source)
    overruled = _CLOCKS if _CLOCKS & set(given) else set()
    settled = {name: value for name, value in source.settled.items() if name in set(options) - overruled}
    with common.blaming(source):
        table, summary = orient_frame(source.frame, columns, units, counts, **settled | given)
    formats.write_table(table, output, path)
    common.report(source.notes + summary + common.wrote(output), output)
