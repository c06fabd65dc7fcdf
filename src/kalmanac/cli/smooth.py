"""`kalmanac smooth`."""

from pathlib import Path
from typing import Any

import click

from kalmanac.cli.common import blaming, encoding_option, input_argument, output_option, report


@click.command()
@input_argument
@output_option
@click.option("--time", metavar="NAME", help="The time column.")
@click.option("--columns", metavar="A,B", help="The columns to smooth.")
@click.option("--time-format", metavar="FORM", help="dmy, mdy, a unit (ns, us, ms, s, min, h, d) or a strptime format.")
@click.option("--interval", metavar="SECONDS", type=float, help="The time between rows, for a table with no times.")
@click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark.")
@encoding_option
def smooth(path: Path, output: Path | None, columns: str | None, encoding: str, **options: Any) -> None:
    """Smooth a GPS track or any logged numbers.

    IN is a CSV table with a time column. Latitude and longitude are smoothed as a track; without them, every numeric
    column is smoothed. The noise is fitted from the data. Options are needed only where the table is ambiguous.
    """
    from kalmanac import io
    from kalmanac.jobs.smoothing import smooth_frame

    io.writer_for(output, path)
    source = io.read_table(path, encoding)
    names = None if columns is None else [columns] if columns in source.frame.columns else columns.split(",")
    with blaming(source):
        smoothed = smooth_frame(source.frame, columns=names, **options)
    io.write_table(smoothed.table(), output, path)
    report(smoothed.summary, output)
