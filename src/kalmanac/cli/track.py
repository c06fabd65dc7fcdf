"""`kalmanac track`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from kalmanac.cli.common import blaming, encoding_option, input_argument, report, require_matplotlib

_PATH = click.Path(path_type=Path, readable=False)
_SCALES = click.Choice(["probability", "percent", "logit", "none"])


@click.command()
@input_argument
@click.option("-o", "--output", metavar="OUT", type=_PATH, help="The file to write. By default, standard output.")
@click.option("--fps", metavar="N", type=float, help="Frames a second. For boxes, that of seqinfo.ini or else 30.")
@click.option("--offline", is_flag=True, help="Use later frames too: smooth each track and fill its gaps.")
@click.option("--plot", metavar="FIG", type=_PATH, help="Draw the tracks in a PNG, SVG or PDF file.")
@click.option("--columns", metavar="A,B", help="The columns of a point, or a box's left, top, right and bottom.")
@click.option("--score", metavar="NAME", help="The column of the detector's scores.")
@click.option("--score-scale", type=_SCALES, help="What the scores are. By default, judged from their range.")
@click.option("--by", metavar="A,B", help="The columns whose groups are tracked apart, such as a class or a scene.")
@click.option("--time", metavar="NAME", help="The column of times or frame numbers.")
@click.option("--time-format", metavar="FORM", help="A unit (ns, us, ms, s), dmy, mdy or a strptime format.")
@click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark.")
@encoding_option
def track(path: Path, output: Path | None, plot: Path | None, encoding: str, **options: Any) -> None:
    """Follow many objects through a detector's output.

    IN is MOTChallenge text, or a table with a time or a frame number, x,y[,z] or a box, and optionally a score. OUT
    has a row for each track in each frame; its extension picks MOTChallenge text (.txt), CSV, TSV or Parquet. Without
    --offline, no row depends on a later frame.
    """
    from kalmanac import io
    from kalmanac.io import mot
    from kalmanac.jobs.tracking_table import track_frame

    output = None if output == Path("-") else output
    _require_targets(path, output, plot)
    source = mot.read_detections(path, encoding)
    is_mot = source.settled == mot.SETTLED
    as_mot = is_mot if output is None else output.suffix.lower() == mot.SUFFIX
    given = {name: value for name, value in options.items() if value is not None}
    for name in {"columns", "by"} & set(given):
        given[name] = [given[name]] if given[name] in source.frame.columns else given[name].split(",")
    if is_mot:
        given = source.settled | {"fps": None if "fps" in given else mot.frame_rate(path)} | given
    with blaming(source):
        tracked = track_frame(source.frame, as_mot=as_mot, **given)
        table = tracked.mot_table() if as_mot else tracked.table()
    write = mot.write_mot if as_mot else io.writer_for(output, path)
    with ExitStack() as files:  # neither file takes its place until both are complete
        if plot is not None:
            from kalmanac.plot.tracks import plot_tracks

            rows, names = tracked.rows, tracked.geometry.columns
            unit = "frame" if tracked.clock.counts_frames else "seconds"
            figure = plot_tracks(rows, tracked.clock.times.values, tracked.detections, names, unit)
            figure.savefig(files.enter_context(io.writing(plot)), format=plot.suffix[1:].lower())
        write(io.Result(table, source), files.enter_context(io.writing(output)))
    written = " and ".join(io.shown(target) for target in (output, plot) if target is not None)
    report([*tracked.summary, *([f"Wrote {written}."] if written else [])], output)


def _require_targets(path: Path, output: Path | None, plot: Path | None) -> None:
    """Refuse, before any long work, what could not be written."""
    from kalmanac import io
    from kalmanac.cli.tasks import FIGURES
    from kalmanac.io import mot

    tables = [mot.SUFFIX, *(suffix for suffix in io.WRITERS if suffix not in io.MAP_FORMATS)]
    for target, suffixes in ((output, tables), (plot, FIGURES)):
        if target is not None:
            io.require_writable(target, path)
            if target.suffix.lower() not in suffixes:
                raise io.FileError(target, f"the extension picks the format; use one of {', '.join(suffixes)}")
    require_matplotlib(plot)
