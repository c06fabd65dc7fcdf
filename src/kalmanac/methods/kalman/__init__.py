"""The Kalman filter's family: one factored predict and update (`step`), compiled into loops (`forward`)."""
