"""`kalmanac orient`."""

from pathlib import Path
from typing import Any

import click

from . import common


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
def orient(path: Path, output: Path | None, topic: str | None, encoding: str, **options: Any) -> None:
    """Find the orientation of an IMU from its log.

    IN is a table with time, gyro, accelerometer and, optionally, magnetometer columns. OUT has the quaternion from
    the sensor's frame to the world's, roll, pitch and yaw in degrees, their uncertainty, and the gyro's bias.
    """
    from ..jobs.orientation.table import orient_frame
    from ..tables import formats

    if options["no_mag"] and options["mag"] is not None:
        raise click.UsageError("give --mag or --no-mag, not both")
    common.require_targets([path], output, formats.TABLE_FORMATS, None)
    source = formats.read_table(path, encoding, topic, needs=("gx", "ax"))
    with common.blaming(source):
        table, summary = orient_frame(source.frame, **common.given_options(options, source))
    formats.write_result(formats.Result(table), formats.WRITERS[formats.suffix_of(output)], output)
    common.report(source.notes + summary + common.wrote(output), output)
