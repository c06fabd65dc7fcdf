"""The log-likelihood of a family of models, and its exact slopes by a backward pass.

The pass carries the slopes a and B of the later readings' log-likelihood on the filter's mean and covariance. Its
equations invert nothing, so they hold at a variance of zero, where the slopes of the filter's rotations do not.

| Module       | Job                                                                          |
| ------------ | ---------------------------------------------------------------------------- |
| `tape`       | The ordinary filter, which leaves its gains and innovations                  |
| `adjoint`    | The backward pass over those, as a step of the engine's scan                 |
| `likelihood` | Both for many sets of parameters at once, in SIMD lanes and threads          |
"""
