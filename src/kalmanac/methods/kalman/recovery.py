"""Outlier or jump? A doubted reading starts a second belief, the challenger, and the readings that follow decide.

The challenger believes the reading, with its variances raised just enough. At each later one it gains evidence if it
was the nearer prediction, and loses some if not. It is adopted once the evidence suffices, and dropped when that is
spent or the doubts end. Evidence is counted in readings: each can add or take at most one.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ...compiler.bundles import bundled_total
from ...compiler.graph import Value, both, call, divide, either, maximum, minimum, negate, select
from ...linalg.factors import Factors, finite_part
from ...linalg.rotations import triangularize
from ...linalg.workspace import Vector, Workspace
from ...model.space import Space
from . import equations
from .carry import CarriedBelief, Challenger, KalmanState
from .equations import Belief
from .observation import Observation
from .tails import log_volume

CONVINCING = 1.5  # evidence for the least jump. Each factor of a hundred in its size asks for one more
TOLL = 0.6  # evidence that the challenger pays for a reading outside its own gate
PATIENCE = 4  # a sensor's accepted readings in a row that end one doubt. Twice as many end several
HOPELESS = 8  # a sensor's readings in a row that neither belief explains, after which other sensors come first

IGNORED, OPENS, SUPPORTS, CONFIRMS = 0.0, 1.0, 2.0, 3.0  # a doubted reading's part in a challenge


class Hearing(NamedTuple):
    """A reading as the filter's own belief met it."""

    sensor: Value  # its number
    observation: Observation
    limit: Value  # on the NIS, past which it is doubted
    failures: Value  # how many of the sensor's readings in a row neither belief has explained


class Ruling(NamedTuple):
    nis: Value  # under the challenger, if that is well ahead and predicted the reading better
    part: Value


def turns(state: KalmanState) -> Iterator[None]:
    """Run a loop's body with the challenger, if there is one, as the state's belief, and then with its own.

    A motion's code is so written once.
    """
    p, ws, challenger = state.tier.program, state.tier.ws, state.challenger
    assert challenger is not None
    going, is_first = p.variable(True), p.variable(True)
    for _ in p.repeat(2, lambda: going.value):
        with p.when(challenger.is_alive):
            own, other = _copied(ws, state.belief), _copied(ws, challenger.belief)
            state.belief, challenger.belief = other, own
        yield
        going.value = both(is_first.value, challenger.is_alive)
        is_first.value = False


def contest(state: KalmanState, hearing: Hearing, observe: Callable[[Belief], Observation]) -> Ruling:
    """Put a reading to the challenger, after the filter's own update. `observe` sets it against any belief."""
    p, ws, challenger = state.tier.program, state.tier.ws, state.challenger
    assert challenger is not None
    own_nis = hearing.observation.nis(ws)
    is_doubted, is_suspect = own_nis > hearing.limit, challenger.suspect.value == hearing.sensor
    least_nis, part = p.variable(own_nis), p.variable(IGNORED)
    is_heard = p.variable(either(is_doubted, challenger.is_alive))
    if state.layout.sensors > 1:
        with p.when(both(challenger.is_alive, both(is_doubted, negate(is_suspect)))):
            # A broken sensor must not keep the challenger from a sound one, nor leave its readings there.
            is_heard.value = hearing.failures <= maximum(challenger.failures.value, HOPELESS)
            challenger.drop(challenger.failures.value > maximum(hearing.failures, HOPELESS))
    with p.when(is_heard.value):
        for _ in p.repeat(2, lambda: is_heard.value):  # again, if it is dropped and this reading starts another
            with p.when(negate(challenger.is_alive)):
                challenger.belief, challenger.evidence.value = _copied(ws, state.belief), 0.0
            nis, part.value = _weigh(challenger, hearing, observe(challenger.belief), state.layout.space)
            least_nis.value = select(both(nis < own_nis, challenger.evidence.value > 1), nis, own_nis)
            is_heard.value = both(is_doubted, negate(challenger.is_alive))
        with p.when(is_doubted):
            challenger.suspect.value, challenger.failures.value = 1.0 * hearing.sensor, hearing.failures
            needed = CONVINCING + call("log", own_nis / hearing.limit) / math.log(100**2)
            with p.when(both(part.value == SUPPORTS, challenger.evidence.value > needed)):
                state.belief, part.value = _copied(ws, challenger.belief), CONFIRMS
                challenger.drop(True)
    return Ruling(least_nis.value, part.value)


def _weigh(challenger: Challenger, hearing: Hearing, observation: Observation, space: Space) -> Ruling:
    """Score the challenger on a reading, and let it take that or not, or drop it. The NIS is its own."""
    p, ws, patience = challenger.tier.program, challenger.tier.ws, challenger.patience.value
    is_new, is_doubted = negate(challenger.is_alive), hearing.observation.nis(ws) > hearing.limit
    is_missed = negate((nis := observation.nis(ws)) <= hearing.limit)
    lead = select(is_new, 0.0, _log_reach(ws, hearing.observation) - _log_reach(ws, observation))
    lead = select(lead > -1, minimum(lead, 1.0), -1.0)
    evidence = challenger.evidence.value + lead - select(is_missed, TOLL, 0.0)
    is_spent = evidence <= 0
    # With evidence in hand it treats a miss as an outlier, and with none it tries a further jump. After several doubts
    # it does so even where the filter was right, since a false state can fit some readings, as a mirror image does.
    may_jump = select(is_doubted, lead > select(is_spent, -TOLL, TOLL), both(is_spent, patience > PATIENCE))
    with p.when(is_taken := either(negate(is_missed), may_jump)):
        with p.when(is_missed):
            widen(challenger, observation)
        widened = observation.under(ws, challenger.weights.value)
        challenger.belief, _ = equations.update(ws, space, challenger.belief, widened.reversal, widened.innovations)
    is_sound, is_suspect = (
        abs(bundled_total(challenger.mean.value)) < math.inf,
        challenger.suspect.value == hearing.sensor,
    )
    challenger.evidence.value = maximum(evidence, 0.0)
    challenger.patience.value = minimum(patience, PATIENCE) + PATIENCE
    with p.when(negate(is_doubted)):
        challenger.patience.value = patience - select(is_suspect, 1.0, 0.0)
    challenger.drop(either(both(is_spent, negate(is_taken)), negate(is_sound)))
    part = select(is_doubted, select(is_new, OPENS, SUPPORTS), select(is_missed, OPENS, IGNORED))
    return Ruling(nis, select(both(is_taken, is_sound), part, IGNORED))


def _log_reach(ws: Workspace, observation: Observation) -> Value:
    """The radius that a prediction needs to cover the reading: its own deviation, scaled up if that is too small.

    This is the likelihood with the scale left free, so a vague prediction gains nothing, and nor does a sure miss.
    """
    count = observation.count
    return (log_volume(ws, observation.variances) / count + call("log", maximum(observation.nis(ws) / count, 1.0))) / 2


def _copied(ws: Workspace, belief: Belief) -> Belief:
    return Belief(belief.mean, ws.copy(belief.columns), ws.copy(belief.weights))


def widen(held: CarriedBelief, observation: Observation) -> None:
    """Raise the variances of the parts of z that the reading would move, until it is about one deviation out.

    A part's strain is the square of that move, in its own deviations. Raising each variance by a factor of 1 + x adds
    Σ x · strain to the variance along the residual, where NIS² is wanted. Here x goes as strain², which spares the
    parts that only noise would move.
    """
    ws, n, belief = held.tier.ws, held.tier.n, held.belief
    nis, finite = observation.nis(ws), ws.values(finite_part(ws, belief.weights))
    moves = zip(observation.move(ws), finite, strict=True)
    strains = [select(d > 0, x * divide(x, d), 0.0) for x, d in moves]
    whole = bundled_total(strains)
    shares = [divide(strain, whole) for strain in strains]
    most = nis * divide(nis, whole * bundled_total(share**3 for share in shares))
    can_move = whole > ws.epsilon * nis  # or else no state explains the reading
    factors = ws.given([select(can_move, 1 + most * share * share, 1.0) for share in shares])
    if belief.previous:
        kept = ws.zeros(n)
        for j in ws.span(n):
            kept[j] = 1 / factors[j]
        _loosen_link(ws, belief, kept)
    for j in ws.span(n):
        belief.weights[j] = belief.weights[j] * factors[j]
    held.belief = belief


def _loosen_link(ws: Workspace, belief: Belief, kept: Vector) -> None:
    """For the smoother, in place: only this share of each new variance of z is the old z, and the rest is news."""
    previous, finite = belief.previous, finite_part(ws, belief.weights)
    assert previous is not None
    lost = Factors(ws.copy(previous.slopes), ws.zeros(len(finite)))
    for j in ws.span(len(finite)):
        lost.weights[j] = finite[j] * (1 - kept[j])
        previous.slopes[j, :] = previous.slopes[j, :] * kept[j]
    triangularize(ws, previous.noise, lost)
