"""The dates that clocks count from, in Unix seconds."""

HOUR, DAY, WEEK = 3600.0, 86_400.0, 604_800.0
GPS_EPOCH = 315_964_800
