"""What every picture shares: its axes, its colours, its view and its text."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from matplotlib import rcParams
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cbook import normalize_kwargs
from matplotlib.lines import Line2D
from matplotlib.transforms import Bbox
from matplotlib.typing import ColorType
from numpy.typing import ArrayLike

from ..errors import DataError

Style = dict[str, Any]  # Matplotlib's keywords
READING, REJECTED = "0.4", "#d62728"
VERBATIM: Style = {"parse_math": False, "usetex": False}
_LONGEST_NAME = 40


def printable(name: object) -> str:
    """A user's name for something, short enough to fit, and without the control characters that an SVG forbids."""
    text = "".join(char if char.isprintable() else " " for char in str(name))
    return text if len(text) <= _LONGEST_NAME else text[: _LONGEST_NAME - 1] + "…"


def panels(ax: Axes | Sequence[Axes] | np.ndarray | None, names: Sequence[str]) -> list[Axes]:
    """One Axes for each name: those given, or a new figure's, stacked on a shared x axis."""
    count = len(names)
    if ax is not None:
        given = list(np.asarray(ax, object).ravel())
        if len(given) != count or not all(isinstance(each, Axes) for each in given):
            raise DataError(
                f"ax must be {count} Matplotlib Axes, for {', '.join(names):.200}; or name fewer components"
            )
        return given
    from matplotlib import pyplot

    columns = 1 if count <= 6 else 2
    rows = -(-count // columns)
    figure = pyplot.figure(figsize=(4 + 4 * columns, max(3.2, 0.9 + 1.5 * rows)), layout="constrained")
    axes: list[Axes] = []
    for i in range(count):
        column, row = divmod(i, rows)
        axes.append(figure.add_subplot(rows, columns, row * columns + column + 1, sharex=axes[0] if i else None))
        axes[-1].tick_params(labelbottom=row == rows - 1 or i == count - 1)
    return axes


def single(ax: Axes | None, size: tuple[float, float] = (6.4, 4.8)) -> Axes:
    """The Axes given, or a new figure's."""
    if ax is None:
        from matplotlib import pyplot

        return pyplot.figure(figsize=size, layout="constrained").add_subplot()
    if not isinstance(ax, Axes):
        raise DataError(f"ax must be one Matplotlib Axes, not {type(ax).__name__}")
    return ax


def true_to_scale(ax: Axes, aspect: float = 1.0) -> None:
    """Widen the view until shapes are true. Axes that share their limits with others change shape instead."""
    shared = any(len(axes.get_siblings(ax)) > 1 for axes in (ax.get_shared_x_axes(), ax.get_shared_y_axes()))
    ax.set_aspect(aspect, adjustable="box" if shared else "datalim")


def next_color(ax: Axes) -> ColorType:
    """The next colour of this Axes' own cycle, so that a second picture on it differs from the first."""
    (line,) = ax.plot([], [])
    line.remove()
    return line.get_color()


def one_of_many(index: int, label: str) -> Style:
    """The style of one line among several. None has the red of rejected readings, or a label once colours repeat."""
    colors = [f"C{i}" for i in range(len(rcParams["axes.prop_cycle"])) if i != 3]
    return {"color": colors[index % len(colors)], "label": label if index < len(colors) else "_", "lw": 1.2}


def line_style(ax: Axes, given: Style, label: str = "_") -> Style:
    """A user's keywords for a line, with a colour and a label."""
    style = normalize_kwargs(given, Line2D)
    color = style["color"] if "color" in style else next_color(ax)
    return style | {"color": color, "label": entry(style["label"]) if "label" in style else label}


def note(ax: Axes, text: str) -> None:
    """Say what a picture leaves out."""
    ax.set_title(text, loc="left", fontsize="small", color=READING, pad=20 if ax.get_legend() else 4, **VERBATIM)


def name_axes(ax: Axes, x: str | None = None, y: str | None = None) -> None:
    for axis, name in ((ax.xaxis, x), (ax.yaxis, y)):
        if name is not None:
            axis.set_label_text(printable(name), **VERBATIM)


def legend(ax: Axes, sources: Sequence[Axes] = ()) -> None:
    """One legend above an Axes, where it hides no data, with each label of the sources once."""
    handles: dict[str, Artist] = {}
    for source in sources or [ax]:
        for handle, name in zip(*source.get_legend_handles_labels(), strict=True):
            handles.setdefault(name, handle)
    if handles:
        ncols = int(np.clip(ax.bbox.width / ax.figure.dpi / 0.9, 3, 6))  # an entry takes about 0.9 inches
        style: Style = {"frameon": False, "fontsize": "small", "borderaxespad": 0.1, "columnspacing": 1.2}
        box = ax.legend(handles.values(), handles, loc="lower right", bbox_to_anchor=(1, 1), ncols=ncols, **style)
        for text in box.get_texts():
            text.set(**VERBATIM)


def entry(label: object) -> str:
    """A user's text as a legend's label. Matplotlib would hide one that starts with an underscore."""
    text = printable(label)
    return " " + text if text.startswith("_") else text


@contextmanager
def framed(ax: Axes, x: Sequence[float], y: Sequence[float]) -> Iterator[None]:
    """What is drawn inside widens the view to these ranges only, however far it reaches."""
    before = Bbox(ax.dataLim.get_points().copy())
    yield
    ax.dataLim.set(before)
    ax.ignore_existing_data_limits = False
    for i, ends in enumerate((x, y)):
        if np.isfinite(ends).all():
            ax.update_datalim(np.column_stack([ends, ends]), updatex=i == 0, updatey=i == 1)
    ax.autoscale_view()


def extent(*arrays: ArrayLike) -> tuple[float, float]:
    """The least and the greatest finite value, or inf and -inf if there is none."""
    finite = [(np.asarray(x, float), np.isfinite(x)) for x in arrays]
    low = min((x.min(where=kept, initial=np.inf) for x, kept in finite), default=np.inf)
    return low, max((x.max(where=kept, initial=-np.inf) for x, kept in finite), default=-np.inf)


def view(
    mean: np.ndarray, low: np.ndarray, high: np.ndarray, readings: Sequence[np.ndarray] = ()
) -> tuple[float, float]:
    """A range that holds the estimate, and its band and readings short of a vague prior or a wild spike."""
    bottom, top = extent(mean)
    if bottom > top:
        return extent(*readings)
    with np.errstate(invalid="ignore"):
        widths = high - low
    widths = widths[np.isfinite(widths)]
    reach = max(top - bottom, 3 * np.quantile(widths, 0.8, method="lower") if widths.size else 0.0)
    for values in readings:
        if (values := values[np.isfinite(values)]).size:
            usual = np.quantile(values, [0.1, 0.9], method="nearest")
            reach = max(reach, 2 * (bottom - usual[0]), 2 * (usual[1] - top))
    return extent(mean, *(x[(x >= bottom - reach) & (x <= top + reach)] for x in (low, high, *readings)))
