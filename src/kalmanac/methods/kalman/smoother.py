"""The smoother's step, back over the records that the filter left.

It never calls the model, so it cannot disagree with the filter. Its state holds the smoothed z in place of a mean.
"""

import numpy as np

from ...compiler.graph import call
from ...engine.failure import INFEASIBLE
from ...engine.step import Row
from ...linalg.factors import Factors, apply
from . import equations
from .carry import KalmanState
from .constraints import project
from .record import Record
from .step import KalmanStep


class SmootherStep(KalmanStep):
    """When sampling, each series is one path of the same record, and z is drawn from the given normals."""

    def backward(self, state: KalmanState, row: Row) -> None:
        ws, space, is_sampling = self.ws, self.space, self.task == "sample"
        if "cov" in row.out:
            ws.will_write(row.out["cov"])
        assert row.record is not None
        filtered = Record(self.tier, row.record).get(space.size)
        z, spread, previous = state.mean.value[: space.dims], state.belief.factors, filtered.previous
        assert previous is not None
        if is_sampling:
            pairs = zip(ws.values(spread.weights), row.out["normals"].read(), strict=True)
            z = z + apply(ws, spread.columns, [call("sqrt", weight) * normal for weight, normal in pairs])
        belief = equations.smoothed(ws, space, filtered, z, spread)
        if self.model.constraints:
            projection = project(self.bound, belief)
            row.fail(projection.is_infeasible, INFEASIBLE)
            belief, z = projection.shown, z + apply(ws, spread.columns, projection.z)
        if is_sampling:
            row.out["mean"].write(belief.mean)
            earlier = Factors(*previous.noise)
        else:
            self.show_smoothed(row, belief)
            earlier = equations.earlier_spread(ws, previous, spread)
        z = np.append(equations.earlier_mean(ws, previous, z), [0.0] * (space.size - space.dims))
        state.belief = equations.Belief(z, *earlier)
