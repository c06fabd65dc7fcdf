"""What the commands share: their file arguments, one-line errors, and the summary."""

import codecs
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kalmanac.errors import DataError, ModelError
from kalmanac.jobs.errors import TableError

if TYPE_CHECKING:
    from kalmanac.io import Source


class Commands(click.Group):
    """Turns bad input, in any subcommand, into one line and exit status 1."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (DataError, ModelError) as error:
            raise click.ClickException(str(error)) from None
        except MemoryError:
            raise click.ClickException("out of memory; split the input") from None


def _text_encoding(_context: click.Context, _parameter: click.Parameter, name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise click.BadParameter(f"{name!r} is not a text encoding") from None
    return "utf-8-sig" if codecs.lookup(name).name == "utf-8" else name


_PATH = click.Path(path_type=Path, readable=False)
input_argument = click.argument("path", metavar="IN", type=_PATH)
output_option = click.option(
    "-o", "--output", metavar="OUT", type=_PATH, help="The file to write. Without it, CSV goes to standard output."
)
encoding_option = click.option(
    "--encoding", metavar="NAME", default="utf-8", callback=_text_encoding, help="IN's text encoding, if not UTF-8."
)


@contextmanager
def blaming(source: "Source") -> Iterator[None]:
    """Rewords a job's errors for the command line: the file and its line for a row, and a flag for an argument."""
    try:
        yield
    except TableError as error:
        raise source.error(error.naming("--" + error.option.replace("_", "-")), error.row) from None
    except DataError as error:
        raise source.error(str(error)) from None


def report(summary: Iterable[str], output: Path | None) -> None:
    """Print what was done, out of the table's way if that went to standard output."""
    for line in summary:
        click.echo(line, err=output is None)
    if output is not None:
        click.echo(f"Wrote {click.format_filename(output)}.")
