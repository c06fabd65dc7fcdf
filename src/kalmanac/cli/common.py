"""What the commands share: their file arguments, one-line errors, and the summary."""

import atexit
import codecs
import gc
import os
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..errors import DataError, ModelError
from ..jobs.progress import Progress, unwatched
from ..tables.columns.errors import TableError

if TYPE_CHECKING:
    from ..tables.formats import InputFile

OUT_OF_MEMORY = "out of memory; split the input"
_OBJECTS_OF_IMPORTS = 300_000


class Commands(click.Group):
    """Turns bad input, in any subcommand, into one line and exit status 1."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """The process is the command's own. Looking for cycles among modules would take a quarter of a short run."""
        gc.set_threshold(_OBJECTS_OF_IMPORTS)
        statuses: list[int] = []
        atexit.register(_leave, statuses)  # before the job's libraries register theirs, so that it runs after them
        try:
            return super().__call__(*arguments, **options)
        except SystemExit as ending:
            if Path(sys.argv[0]).stem == "kalmanac" and isinstance(ending.code, int):  # no program goes on from here
                statuses.append(ending.code)
            raise

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except (DataError, ModelError) as error:
            raise click.ClickException(str(error)) from None
        except MemoryError:
            raise click.ClickException(OUT_OF_MEMORY) from None


def _leave(statuses: list[int]) -> None:
    """End the process without taking its modules apart, which is a tenth of a short run."""
    gc.freeze()
    for status in statuses:
        with suppress(OSError, ValueError, AttributeError):  # Python's own exit deals with a full or closed stream
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(status)


def _text_encoding(_context: click.Context, _parameter: click.Parameter, name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise click.BadParameter(f"{name!r} is not a text encoding") from None
    return "utf-8-sig" if codecs.lookup(name).name == "utf-8" else name


def _unless_dash(_context: click.Context, _parameter: click.Parameter, path: Path | None) -> Path | None:
    return None if path == Path("-") else path


PATH = click.Path(path_type=Path, readable=False, allow_dash=True)
input_argument = click.argument("path", metavar="IN", type=PATH)
output_option = click.option(
    "-o",
    "--output",
    metavar="OUT",
    type=PATH,
    callback=_unless_dash,
    help="The file to write. By default, standard output.",
)
time_format_option = click.option(
    "--time-format",
    metavar="FORM",
    help="dmy, mdy, ymd, a unit (ns, us, ms, s, min, h, d), an epoch (unix, gps, apple, fit, ntp, labview, ticks, "
    "filetime, mjd, jd) or a strptime format.",
)
topic_option = click.option("--topic", metavar="NAME", help="The table to read, in a file that has several.")
decimal_option = click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark.")
encoding_option = click.option(
    "--encoding", metavar="NAME", default="utf-8", callback=_text_encoding, help="IN's text encoding, if not UTF-8."
)
_IMU_OPTIONS = [
    click.option(
        "--gyro-unit", type=click.Choice(["rad/s", "deg/s", "mdeg/s"]), help="By default the header's, else rad/s."
    ),
    click.option("--accel-unit", type=click.Choice(["m/s2", "g", "mg"]), help="By default the header's, else m/s2."),
    click.option("--gyro-counts", metavar="N", type=float, help="For raw readings, the counts in 1 deg/s."),
    click.option("--accel-counts", metavar="N", type=float, help="For raw readings, the counts in 1 g."),
    click.option("--gyro", metavar="X,Y,Z", help="The gyro's columns. A minus reverses one, as in Y,X,-Z."),
    click.option("--accel", metavar="X,Y,Z", help="The accelerometer's columns."),
]


def imu_options(command: Callable[..., None]) -> Callable[..., None]:
    """The units and the axes of the gyro and the accelerometer."""
    for option in reversed(_IMU_OPTIONS):
        command = option(command)
    return command


def flag(option: str) -> str:
    """The command line's spelling of a keyword."""
    return "--" + option.replace("_", "-")


def given_options(options: dict[str, Any], source: "InputFile") -> dict[str, Any]:
    """The user's options over the format's, with lists of columns split at commas, unless one column has that name."""
    from ..tables.formats import with_settled

    given = with_settled(options, source.settled)
    for name in {"columns", "by"} & set(given):
        given[name] = [given[name]] if given[name] in source.frame.columns else given[name].split(",")
    return given


@contextmanager
def blaming(source: "InputFile") -> Iterator[None]:
    """Rewords a job's errors for the command line: the file and its line for a row, and a flag for an argument."""
    from ..tables.formats import FileError

    try:
        yield
    except FileError:
        raise
    except TableError as error:
        raise source.error(error.naming(flag(error.option)), error.row) from None
    except (DataError, ModelError) as error:
        raise source.error(str(error)) from None


@contextmanager
def progress_bar(name: str, done: int, files: int, hidden: bool = False) -> Iterator[Progress]:
    """A function that takes the fraction of this file that is done, and shows it if standard error is a terminal."""
    if hidden or not sys.stderr.isatty():
        yield unwatched
        return
    from rich import progress
    from rich.console import Console

    label = progress.TextColumn("{task.description}", markup=False)
    parts = (label, progress.BarColumn(), progress.TaskProgressColumn(), progress.TimeElapsedColumn())
    bar = progress.Progress(*parts, console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = bar.add_task(name if files == 1 else f"{name} ({done + 1} of {files})", total=files, completed=done)
    with bar:
        yield lambda fraction: bar.update(task, completed=done + fraction)


def wrote(*targets: Path | None) -> list[str]:
    """The summary's last line, if any file was written."""
    from ..tables.formats import shown

    names = [shown(target) for target in targets if target is not None]
    return [f"Wrote {' and '.join(names)}."] if names else []


def report(summary: Iterable[str], output: Path | None) -> None:
    """Print what was done, out of the table's way if that went to standard output."""
    for line in summary:
        click.echo(line, err=output is None)


def require_targets(
    sources: Collection[Path], output: Path | None, suffixes: Collection[str], plot: Path | None
) -> None:
    """Before any work, refuse an output or a figure that could not be written."""
    from ..tables.formats import FIGURES, require_writable

    for target, allowed in ((output, suffixes), (plot, FIGURES)):
        if target is not None:
            require_writable(target, *sources, suffixes=allowed)
    require_matplotlib(plot)


def require_matplotlib(plot: object) -> None:
    """Before any work, if a figure was asked for."""
    if plot is not None and not find_spec("matplotlib"):
        raise click.ClickException("--plot needs Matplotlib; install it with: pip install 'kalmanac[plot]'")
