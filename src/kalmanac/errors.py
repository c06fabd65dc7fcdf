"""The errors and the warnings that users meet."""


class ModelError(ValueError):
    """The model or the method cannot be used as given."""


class DataError(ValueError):
    """The readings, times or inputs cannot be used as given."""


class SlowModelWarning(UserWarning):
    """A model function could not be compiled, so it runs as Python."""


class CollapseWarning(UserWarning):
    """A particle filter's weight has all gone to one particle."""


class MisfitWarning(UserWarning):
    """The best path that was found does not fit the readings."""


class AmbiguityWarning(UserWarning):
    """Another path, far from the one that was found, fits the readings about as well."""


class GapWarning(UserWarning):
    """An input that is sampled regularly was held for far longer than its interval, or is in another unit of time."""
