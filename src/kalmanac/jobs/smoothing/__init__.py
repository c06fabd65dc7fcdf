"""A log to a clean one, with no tuning: a GPS track, or any column of numbers. `frame` is the way in."""
