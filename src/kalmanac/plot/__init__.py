"""Drawing, on Matplotlib, from arrays and small protocols. Users reach them through each result's `plot` method.

A picture's view stays on the estimate, however vague the prior or wild a reading. Which readings belong on a panel is
found by trying each sensor at a few states near the path: a range or a scaled reading is in other units, so it is not
drawn. Users' names stay text, and are never read as mathematics.
"""

try:
    import matplotlib  # noqa: F401
except ModuleNotFoundError:
    raise ModuleNotFoundError('plots need Matplotlib: pip install "kalmanac[plot]"', name="matplotlib") from None
