"""Logs as devices write them.

| Package    | Job                                                                             |
| ---------- | ------------------------------------------------------------------------------- |
| `formats`  | Bytes to tables and back, by one library call for each format                   |
| `columns`  | Numbers, dates and times as people write them                                   |
| `dialects` | What each known device means by its columns, as data, and the standard columns  |
| `checks`   | Whether a result is possible, given physics and its own input                   |

`imu` (with `sensors`), `fixes` and `speeds` put those together, and read a whole log of one kind. `geodesy`,
`rows` and `pandas_frames` serve the jobs.
"""
