"""The errors and the warning that users meet."""


class ModelError(ValueError):
    """The model or the method cannot be used as given."""


class DataError(ValueError):
    """The readings, times or inputs cannot be used as given."""


class SlowModelWarning(UserWarning):
    """A model function could not be compiled, so it runs as Python."""
