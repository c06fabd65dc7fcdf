"""From the arguments of `kalmanac smooth` to one task for each input, checked before any long work."""

import os
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from ..tables import formats
from .common import require_targets


@dataclass(frozen=True)
class FileTask:
    """All that smoothing one file needs. It can be pickled."""

    path: Path
    output: Path | None  # None is standard output
    suffix: str  # the output's format
    plot: Path | None
    options: dict[str, Any]  # `encoding`, and those of `smooth_table`
    makes_folders: bool = False

    @property
    def targets(self) -> list[Path]:
        return [target for target in (self.output, self.plot) if target is not None]

    @property
    def is_on_screen(self) -> bool:
        return self.output is None and sys.stdout.isatty()


def plan(
    paths: Sequence[Path], output: str | None, suffix: str | None, plot: str | None, options: dict[str, Any]
) -> list[FileTask]:
    """The tasks, with no output that is also an input or another's output."""
    paths = list(dict.fromkeys(paths))
    output = None if output == "-" else output
    if len(paths) > 1 or (output is not None and (output.endswith(("/", os.sep)) or os.path.isdir(output))):
        return _for_folder(paths, output, suffix, plot, options)
    target, figure = (None if name is None else Path(name) for name in (output, plot))
    if target is not None and suffix not in (None, target.suffix.lower()):
        raise formats.FileError(target, "does not have the extension of --format; change one, or end a folder with /")
    require_targets(paths, target, formats.WRITERS, figure)
    task = FileTask(paths[0], target, suffix or formats.suffix_of(target), figure, options)
    if task.suffix == ".parquet" and task.is_on_screen:
        raise click.ClickException("Parquet is not text; name a file with -o, or redirect standard output")
    return [task]


def _for_folder(
    paths: list[Path], output: str | None, suffix: str | None, plot: str | None, options: dict[str, Any]
) -> list[FileTask]:
    if output is None:
        raise click.ClickException("several inputs need a folder for their outputs; name it with -o")
    if formats.STDIN in paths:
        raise click.ClickException("standard input has no name to take in a folder; give it alone, with -o FILE")
    for flag, folder in (("-o", output), ("--plot", plot)):
        if folder is not None and not os.path.isdir(folder):
            is_named_as_file = Path(folder).suffix.lower() in (*formats.WRITERS, *formats.FIGURES)
            if os.path.exists(folder) or is_named_as_file:
                raise formats.FileError(Path(folder), f"is not a folder, which {flag} must name here")
    tasks = []
    for path, name in zip(paths, _names(paths), strict=True):
        kind = suffix or (path.suffix.lower() if path.suffix.lower() in formats.WRITERS else ".csv")
        figure = None if plot is None else Path(plot, f"{name}.png")
        tasks.append(FileTask(path, Path(output, f"{name}{kind}"), kind, figure, options, makes_folders=True))
    inputs = {_identity(path) for path in paths if os.path.exists(path)}
    taken: set[str] = set()
    for target in (target for task in tasks for target in task.targets):
        if os.path.exists(target) and _identity(target) in inputs:
            raise formats.FileError(target, "is an input, which is never overwritten; choose another folder")
        if (place := os.path.realpath(target).casefold()) in taken:
            raise formats.FileError(target, "would be written from two inputs; rename one of them")
        taken.add(place)
    return tasks


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _names(paths: list[Path]) -> list[str]:
    """Each input's stem. Those that share one keep their folders (`a/log`, `b/log`), and then their extensions."""
    whole = [Path(os.path.abspath(path)) for path in paths]
    stem = lambda path: Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem
    root = os.path.commonpath([path.parent for path in whole])
    names = [stem(path) for path in whole]
    for longer in (lambda path: path.parent.relative_to(root) / stem(path), lambda path: path.relative_to(root)):
        uses = Counter(name.casefold() for name in names)
        names = [
            str(longer(path)) if uses[name.casefold()] > 1 else name for path, name in zip(whole, names, strict=True)
        ]
    return names
