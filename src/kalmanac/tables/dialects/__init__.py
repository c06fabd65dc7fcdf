"""What known devices and apps mean by their columns. A new device is a new row in one of these tables.

The standard columns are in SI units and degrees, and are null where there is no reading.

| Columns                         | Meaning                                                                        |
| ------------------------------- | ------------------------------------------------------------------------------ |
| `time`                          | A datetime in UTC, or seconds                                                  |
| `lat`, `lon`                    | On WGS 84                                                                      |
| `height`, `altitude`            | Above the ellipsoid, and above sea level                                       |
| `accuracy`, `hdop`              | A horizontal radius as receivers report it, and the dilution of precision      |
| `sdn`, `sde`, `sdu`             | Standard deviations north, east and up                                         |
| `speed`, `course`               | Over the ground, and clockwise from north                                      |
| `vn`, `ve`, `vd`, `sdv`         | A velocity north, east and down, and its standard deviation                    |
| `gx`, `gy`, `gz`                | The rate of turn, in rad/s                                                     |
| `ax`, `ay`, `az`                | Specific force: at rest it points up                                           |
| `mx`, `my`, `mz`                | The magnetic field in µT, on the axes of the gyro                              |
"""
