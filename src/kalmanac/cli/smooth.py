"""`kalmanac smooth`."""

import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from ..jobs.progress import Progress
from . import common

_FORMATS = click.Choice(["csv", "tsv", "parquet", "gpx", "geojson"], case_sensitive=False)


@click.command()
@click.argument("paths", metavar="IN...", nargs=-1, required=True, type=common.PATH)
@click.option("-o", "--output", metavar="OUT", help="The file to write, or a folder. By default, standard output.")
@click.option("--format", "form", type=_FORMATS, help="The format for a folder or standard output.")
@click.option("--plot", metavar="FIG", help="Draw the result in a PNG, SVG or PDF file, or in a folder if OUT is one.")
@click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON, on one line for each input.")
@click.option("--time", metavar="NAME", help="The time column.")
@click.option("--columns", metavar="A,B", help="The columns to smooth.")
@click.option("--roles", metavar="ROLE=NAME,...", help="A track's lat, lon, altitude, height, accuracy or hdop column.")
@click.option(
    "--units", metavar="NAME=UNIT,...", help="A column's unit (ft, mm, ddmm, semicircles...) or scale (-1e-7)."
)
@click.option("--by", metavar="A,B", help="The columns that tell apart the tracks or sensors in one table.")
@click.option("--every", metavar="SECONDS", type=float, help="Resample at this step.")
@click.option("--forecast", metavar="SECONDS", type=float, help="Continue this far past the last reading.")
@click.option("--causal", is_flag=True, help="Estimate each row from the rows up to it, as a live filter would.")
@click.option("--noise", metavar="STD", type=float, help="The error of a reading: metres, or the column's unit.")
@click.option("--diffusion", metavar="RATE", type=float, help="How freely the speed or the level changes.")
@click.option("--drift", metavar="METRES", type=float, help="The slowly changing part of a track's error.")
@common.time_format_option
@click.option("--interval", metavar="SECONDS", type=float, help="The time between rows, for a log with no times.")
@common.topic_option
@common.decimal_option
@click.option("--cluster", metavar="ADDRESS", help="Spread the files over the workers of this Dask scheduler.")
@common.encoding_option
def smooth(
    paths: tuple[Path, ...], output: str | None, form: str | None, plot: str | None, as_json: bool, **options: Any
) -> None:
    """Smooth a GPS track or any logged numbers.

    IN is a CSV, Parquet, Excel, GPX, NMEA, FIT, TCX or ULog file, a ROS bag, or - for standard input. OUT's extension
    picks CSV, TSV, Parquet, GPX or GeoJSON; several inputs go to a folder. Latitude and longitude are smoothed as a
    track; without them, every numeric column is smoothed. The noise is fitted from the data, and options are needed
    only where the log is ambiguous.
    """
    common.require_matplotlib(plot)
    from ..tables.formats import shown
    from .smooth_file import Outcome, smooth_file
    from .tasks import FileTask, plan

    cluster = options.pop("cluster")
    tasks = plan(paths, output, form and f".{form}", plot, options)
    work: Callable[[FileTask, Progress], Outcome] = smooth_file
    if cluster is not None:
        from .cluster import submitted

        work = click.get_current_context().with_resource(submitted(tasks, cluster))
    failures = 0
    for done, task in enumerate(tasks):
        # A bar would be drawn over a table that goes to the same screen.
        with common.progress_bar(shown(task.path), done, len(tasks), hidden=task.is_on_screen) as progress:
            outcome = work(task, progress)
        if as_json:
            click.echo(json.dumps(asdict(outcome)), err=task.output is None)
        if outcome.error is not None:
            failures += 1
            click.echo(f"Error: {outcome.error}", err=True)
        elif not as_json:
            heading = [f"{shown(task.path)}:"] if len(tasks) > 1 else []
            common.report(heading + ["  " * len(heading) + line for line in outcome.summary], task.output)
    if len(tasks) > 1 and not as_json:
        click.echo(f"Smoothed {len(tasks) - failures} of {len(tasks)} files.")
    if failures:
        raise click.exceptions.Exit(1)
