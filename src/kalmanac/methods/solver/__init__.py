"""The most probable path of a nonlinear model, for the smoother and for a filter that starts from a vague belief.

The unknowns are the start and the unit shocks w in x′ = f(x) ⊞ L w, and the cost is

    J = ½ |start's misfit to the prior|² + ½ Σ |w|² + ½ Σ |whitened residual|²

so the process noise is never inverted, and an unknown start costs nothing. A sensor that is taken by its density adds
minus its logarithm, and the passes see it as a pseudo-reading: see `tracing.density`.

| Module                    | Job                                                                                     |
| ------------------------- | --------------------------------------------------------------------------------------- |
| `sweep`, `rollout`        | The two halves of a Gauss-Newton pass, as steps of the engine's scan                    |
| `problem`                 | One series: its cost, a weight for each reading, and a scale on each row's noise        |
| `descent`, `search`       | Passes until the cost stops falling, and restarts while the path does not fit           |
| `scouts`                  | Many starts at once, which find other paths that fit                                    |
| `forks`                   | A swarm of particles, which finds the other ways that the motion's noise may have led   |
| `rivals`                  | Which of several paths that fit are different, and which is the likeliest               |
| `guided`                  | Covariances, from the ordinary filter and smoother linearised about the path            |
| `judging`                 | Under a gate or heavy tails: which readings are wild, and where the path jumps          |
| `evidence`                | Whether the path has the posterior's mass, or the textbook filter's answer should stand  |
| `likelihood`              | The model linearised about a path, for that and for `fit`                               |
| `looks`, `watch`          | When a filter's one linearisation fails                                                 |
| `window`, `resolve`       | When its recent readings are solved again, and how                                      |
| `curvature`               | The spread that a motion's bend adds to a filter's prediction                           |
| `filtering`, `smoothing`, `stepper` | `filter`, `smooth` and `Live` on those                                        |
"""
