"""The keywords of `smooth_table`, which are also the options of `kalmanac smooth`."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import Any, Concatenate, ParamSpec

from ..progress import Progress

Keywords = ParamSpec("Keywords")


@dataclass(frozen=True, kw_only=True)
class Options:
    """`smooth_table` explains them."""

    time: str | None = None
    columns: str | Sequence[str] | None = None
    roles: str | Mapping[str, str] | None = None
    units: str | Mapping[str, str | float] | None = None
    time_format: str | None = None
    interval: float | None = None
    decimal: str | None = None
    by: str | Sequence[str] | None = None
    every: float | None = None
    forecast: float | None = None
    causal: bool = False
    noise: float | None = None
    diffusion: float | None = None
    drift: float | None = None
    progress: Progress | None = None

    @property
    def adds_rows(self) -> bool:
        return bool(self.every or self.forecast)


def as_keywords(
    build: Callable[Keywords, Options],
) -> Callable[[Callable[[Any, Options], Any]], Callable[Concatenate[Any, Keywords], Any]]:
    """Lets a function of a frame and options take the options as keywords, which `help` and type checkers see."""

    def decorate(function: Callable[[Any, Options], Any]) -> Any:
        @wraps(function)
        def call(frame: Any, **keywords: Any) -> Any:
            return function(frame, Options(**keywords))

        own = inspect.signature(function)
        parameters = [own.parameters["frame"], *inspect.signature(build).parameters.values()]
        vars(call)["__signature__"] = own.replace(parameters=parameters)
        return call

    return decorate
