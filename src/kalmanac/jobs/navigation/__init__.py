"""GNSS and an IMU to a full trajectory.

| Module       | Job                                                                              |
| ------------ | -------------------------------------------------------------------------------- |
| `model`      | The state, the motion and the sensors, as an ordinary model                      |
| `imu`        | Running integrals of the IMU, from which any step is a difference, and its noise |
| `fixes`      | The fixes in a frame that is fixed to the Earth                                  |
| `receiver`   | Their errors at each step, under a rig                                           |
| `stillness`  | When the vehicle seems to stand                                                  |
| `journey`    | Those laid on the filter's steps, and one run of the model under a `Rig`         |
| `scores`     | How well runs predicted their readings                                           |
| `start`      | The start, the clock and the mounting                                            |
| `learning`   | The rig that predicts the fixes best                                             |
| `reception`  | How much worse the receiver was than it said, and when                           |
| `solution`   | A run's result, and how it is set against others                                 |
| `estimates`  | The smoothed and the causal result under a rig                                   |
| `rows`       | That result at every row of the IMU                                              |
| `checks`     | Logs that cannot be navigated, and why                                           |
| `rig`        | What must be known of the vehicle and its sensors, as given and as learnt        |
| `trajectory` | The whole job, on arrays                                                         |
| `options`, `logs`, `table`, `frames` | Its settings, its tables in and out, and `navigate`          |
"""
