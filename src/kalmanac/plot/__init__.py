"""Drawing, on Matplotlib, from arrays and small protocols. Users reach them through each result's `plot` method."""

try:
    import matplotlib  # noqa: F401
except ModuleNotFoundError:
    raise ModuleNotFoundError('plots need Matplotlib: pip install "kalmanac[plot]"', name="matplotlib") from None
