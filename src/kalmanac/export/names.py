"""Users' names in C. None is pasted in: it is refused, or reduced to letters, digits and underscores."""

import re
from collections.abc import Iterable

from ..errors import ModelError

# With `_t` these are standard types, or with `.h` they would hide a standard header.
_TAKEN = re.compile(
    r"u?int(_least|_fast)?(\d+|max|ptr)|char\d+|s?size|ptrdiff|wchar|wint|float|double|time|clock|l*div|fpos|off|pid|mode"
    r"|id|key|dev|timer|locale|max_align|nullptr|math|std(io|lib|int|def|arg|bool)|string|limits|errno|signal|assert"
    r"|complex|ctype|fenv|features",
    re.IGNORECASE,
)


def prefix(name: object) -> str:
    """The name that the files, the type and the functions begin with."""
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z](_?[A-Za-z0-9]){0,40}", name):
        raise ModelError(
            f"{name!r:.60} cannot name C code: use ASCII letters, digits and single underscores, as in 'car_2'"
        )
    if _TAKEN.fullmatch(name):
        raise ModelError(
            f"{name}_t or {name}.h is taken by the C library: choose another name, such as '{name}_filter'"
        )
    return name


def safe(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")[:40]


def distinct(names: Iterable[str], what: str) -> dict[str, str]:
    """Each name made safe, to be used after a prefix."""
    found = {name: safe(name) for name in names}
    for name, word in found.items():
        if not word or list(found.values()).count(word) > 1:
            raise ModelError(
                f"the {what} {name!r:.60} has no C name of its own: rename it with ASCII letters and digits"
            )
    return found
