"""`kalmanac track`."""

from pathlib import Path
from typing import Any

import click

from . import common

_SCALES = click.Choice(["probability", "percent", "logit", "none"])
_BOXES = {"corners": "corners", "corner-size": "corner and size", "centre-size": "centre and size"}


@click.command()
@common.input_argument
@common.output_option
@click.option("--fps", metavar="N", type=float, help="Frames a second. For boxes, that of seqinfo.ini or else 30.")
@click.option("--offline", is_flag=True, help="Use later frames too: smooth each track and fill its gaps.")
@click.option("--plot", metavar="FIG", type=common.PATH, help="Draw the tracks in a PNG, SVG or PDF file.")
@click.option("--columns", metavar="A,B", help="The columns of a point, or a box's left, top, right and bottom.")
@click.option(
    "--box", type=click.Choice(list(_BOXES)), help="What the four numbers of a box are, whatever their names."
)
@click.option("--score", metavar="NAME", help="The column of the detector's scores.")
@click.option("--score-scale", type=_SCALES, help="What the scores are. By default, judged from their range.")
@click.option("--min-score", metavar="P", type=float, help="The least chance that starts a track. By default, learnt.")
@click.option("--classes", metavar="NAME", help="The column of the detector's classes, or none to ignore them.")
@click.option("--by", metavar="A,B", help="The columns whose groups are tracked apart, such as a camera or a scene.")
@click.option("--time", metavar="NAME", help="The column of times or frame numbers.")
@click.option(
    "--restarts", type=click.Choice(["follow", "sort"]), help="Where the time falls back: count on, or sort the rows."
)
@common.time_format_option
@common.decimal_option
@common.encoding_option
def track(path: Path, output: Path | None, plot: Path | None, encoding: str, **options: Any) -> None:
    """Follow many objects through a detector's output.

    IN is MOTChallenge or KITTI text, or a table with a time or a frame number, x,y[,z] or a box, and maybe a score.
    OUT has a row for each track in each frame; its extension picks MOTChallenge text (.txt), CSV, TSV or Parquet.
    Without --offline, no row depends on a later frame.
    """
    from ..jobs.tracking.table import track_frame
    from ..tables import formats
    from ..tables.formats import mot

    common.require_targets([path], output, [mot.SUFFIX, *formats.TABLE_FORMATS], plot)
    source = mot.read_detections(path, encoding)
    is_mot = mot.SETTLED.keys() <= source.settled.keys()
    suffix = mot.SUFFIX if is_mot and output is None else formats.suffix_of(output)
    as_mot = suffix == mot.SUFFIX
    given = common.given_options(options | {"box": _BOXES.get(options["box"])}, source)
    if is_mot and "fps" not in given:
        given["fps"] = mot.frame_rate(path)
    elif not is_mot:
        given.pop("interval", None)  # a stated rate is that of the frames, which may have many rows each
    with common.blaming(source):
        tracked = track_frame(source.frame, as_mot=as_mot, **given)
        table = tracked.mot_table() if as_mot else tracked.table()
    figure = None
    if plot is not None:
        from ..plot.tracks import plot_tracks

        unit = "frame" if tracked.clock.counts_frames else "seconds"
        figure = plot_tracks(
            tracked.rows, tracked.clock.times.values, tracked.detections, tracked.geometry.columns, unit
        )
    write = mot.write_mot if as_mot else formats.WRITERS[suffix]
    formats.write_result(formats.Result(table, source), write, output, figure, plot)
    common.report(tracked.summary + source.notes + common.wrote(output, plot), output)
