"""What the methods beyond one Gaussian share: functions mapped over many states, and a driver over the rows."""
