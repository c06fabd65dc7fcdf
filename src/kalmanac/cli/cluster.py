"""`kalmanac smooth --cluster`: each file is one task for a Dask scheduler."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ..jobs.progress import Progress
from ..tables import formats
from .smooth_file import Outcome, smooth_file
from .tasks import FileTask

if TYPE_CHECKING:
    from distributed import Future


@contextmanager
def submitted(tasks: list[FileTask], address: str) -> Iterator[Callable[[FileTask, Progress], Outcome]]:
    """Start all the tasks, and give a stand-in for `smooth_file` that waits for one. Leaving cancels the rest."""
    if any(task.path == formats.STDIN or task.output is None for task in tasks):
        raise click.ClickException("workers cannot use standard input or output; give --cluster files, and -o")
    if not address.strip():
        raise click.ClickException("--cluster needs the scheduler's address, such as tcp://host:8786")
    try:
        from distributed import Client
    except ImportError:
        raise click.ClickException("--cluster needs Dask; install it with: pip install 'kalmanac[dask]'") from None
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise click.ClickException(f"no Dask scheduler answers at {address!r}: {error}") from None
    with client:
        if not client.nthreads():
            click.echo("The cluster has no workers yet; waiting for one.", err=True)
        futures = client.map(smooth_file, [_anchored(task) for task in tasks], pure=False)
        yield partial(_outcome, {task.path: future for task, future in zip(tasks, futures, strict=True)})


def _anchored(task: FileTask) -> FileTask:
    """A worker has a working directory of its own."""
    output, plot = (path and path.absolute() for path in (task.output, task.plot))
    return replace(task, path=task.path.absolute(), output=output, plot=plot)


def _outcome(futures: dict[Path, "Future[Outcome]"], task: FileTask, _progress: object) -> Outcome:
    from distributed import KilledWorker

    try:
        outcome = futures.pop(task.path).result()
    except KilledWorker:
        cause = "every worker that tried this file died, perhaps out of memory; split it, or give the workers more"
    except Exception as error:  # such as a worker without kalmanac, or a scheduler that has gone
        cause = f"the cluster failed on this file with {type(error).__name__} {str(error)[:200]!r}"
    else:
        output, plot = outcome.output and str(task.output), outcome.plot and str(task.plot)
        return replace(outcome, input=str(task.path), output=output, plot=plot)
    return Outcome(str(task.path), error=f"{formats.shown(task.path)}: {cause}")
