"""Simulated travellers and receivers, for the GPS benchmark. Positions are metres east and north, (2, T)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import pymap3d
from numpy.random import Generator
from scipy.signal import lfilter

from examples.drive import route

ORIGIN = (48.1, 11.5)


class Scene(NamedTuple):
    """Times in seconds, the truth, the fixes (NaN for none) and the radius that the receiver states, if any."""

    t: np.ndarray
    truth: np.ndarray
    fixes: np.ndarray
    accuracy: np.ndarray | None = None

    def take(self, rows: np.ndarray | slice) -> "Scene":
        return Scene(*(x if x is None else x[..., rows] for x in self))

    def table(self) -> pd.DataFrame:
        lat, lon, _ = pymap3d.enu2geodetic(*self.fixes, 0, *ORIGIN, 0)
        frame = pd.DataFrame({"time": pd.to_timedelta(self.t, unit="s"), "lat": lat, "lon": lon})
        return frame if self.accuracy is None else frame.assign(accuracy=self.accuracy)


def wander(rng: Generator, count: int, size: float, rows: float) -> np.ndarray:
    """A Gauss-Markov process on two axes that forgets itself in so many `rows`."""
    kept = np.exp(-1 / rows)
    shocks = rng.normal(0, size, (2, count))
    shocks[:, 1:] *= np.sqrt(1 - kept**2)
    return lfilter([1], [1, -kept], shocks)


def open_sky(rng: Generator, count: int, noise: float = 1.5, drift: float = 1.5, step: float = 1.0) -> np.ndarray:
    """White noise, a drift over a minute, and 1 m from the air and the orbits."""
    slow = wander(rng, count, drift, 60 / step) + wander(rng, count, 1.0, 1800 / step)
    return slow + rng.normal(0, noise, (2, count))


def reflections(rng: Generator, count: int, size: float, rows: float) -> np.ndarray:
    """Heavy-tailed offsets that each last about so many `rows`, with a scatter that grows with them."""
    spell = np.cumsum(rng.random(count) < 1 / rows)
    scale = size * np.exp(rng.normal(0, 0.5, count + 1))[spell]
    return scale * (rng.normal(size=(2, count + 1))[:, spell] + 0.3 * rng.normal(size=(2, count)))


def filtered(error: np.ndarray, rows: float) -> np.ndarray:
    """What a chip's own filter leaves of an error."""
    return lfilter([1 / rows], [1, 1 / rows - 1], error - error[:, :1]) + error[:, :1]


def steered(speed: np.ndarray | float, turn: np.ndarray, step: float = 1.0) -> np.ndarray:
    heading = np.cumsum(turn) * step
    return np.cumsum(speed * step * np.array([np.cos(heading), np.sin(heading)]), axis=1)


def eased(levels: np.ndarray, rows: int, ease: int) -> np.ndarray:
    """Each level held for so many `rows`, with a ramp between."""
    held = np.repeat(levels, rows)
    return np.convolve(np.pad(held, (ease - 1, 0), "edge"), np.ones(ease) / ease, "valid")


def seen(truth: np.ndarray, error: np.ndarray, step: float = 1.0, accuracy: np.ndarray | None = None) -> Scene:
    return Scene(step * np.arange(truth.shape[1]), truth, truth + error, accuracy)


def walker(rng: Generator) -> Scene:
    """Under trees and beside houses, where the error wanders about as fast as the walker turns."""
    error = open_sky(rng, 900, 1.0, 2.5) + wander(rng, 900, 2.5, 15)
    return seen(route(900, rng, 1.4), error)


def watch(rng: Generator) -> Scene:
    return seen(route(900, rng, 1.4), filtered(open_sky(rng, 900, 2.0, 3.0), 6))


def cyclist(rng: Generator) -> Scene:
    return seen(route(900, rng, 6.0), open_sky(rng, 900))


def car(rng: Generator, every: int = 1) -> Scene:
    count = 300 * max(every, 3)
    return seen(route(count, rng), open_sky(rng, count, 3.0, 2.0)).take(slice(None, None, every))


def towers(rng: Generator, every: int = 1) -> Scene:
    count = 150 * max(every, 6)
    error = open_sky(rng, count, 2.0) + reflections(rng, count, 12.0, 15)
    return seen(route(count, rng, 9.0), error).take(slice(None, None, every))


def wandering(rng: Generator) -> Scene:
    """An error of 8 m that lasts a minute, all but hidden under 3 m of noise."""
    return seen(route(900, rng, 8.0), open_sky(rng, 900, 3.0, 8.0))


def traffic(rng: Generator) -> Scene:
    """Stopping and starting along a straight road, with a fix every 10 s."""
    truth = steered(eased(rng.uniform(0, 12, 150), 10, 6), np.zeros(1500))
    return seen(truth, open_sky(rng, 1500, 1.0)).take(slice(None, None, 10))


def hiker(rng: Generator) -> Scene:
    """A noisy logger on a winding path, with a fix every 10 s."""
    truth = steered(eased(rng.uniform(0.8, 1.5, 30), 100, 30), wander(rng, 3000, 0.015, 20)[0])
    return seen(truth, open_sky(rng, 3000, 5.0)).take(slice(None, None, 10))


def ferry(rng: Generator) -> Scene:
    """A poor receiver, with a fix every minute."""
    truth = steered(7.0, eased(rng.choice([0, 0, 0, 0, 0.002, -0.002], 60), 300, 60))
    return seen(truth, open_sky(rng, 18000, 10.0)).take(slice(None, None, 60))


def racer(rng: Generator) -> Scene:
    """Hard corners: straights, and bends at up to 1.5 g."""
    turn = eased(rng.choice([0, 0, 0.45, -0.45, 0.2, -0.2], 120), 5, 2)
    return seen(steered(eased(rng.uniform(20, 35, 60), 10, 4), turn), open_sky(rng, 600, 1.5, 1.0))


def train(rng: Generator) -> Scene:
    """Tunnels, in which the receiver freezes or is silent, and after which its first fixes are poor."""
    speed = eased(rng.choice([0, 30, 55, 55], 8), 200, 90)
    scene = seen(steered(speed, speed * eased(rng.normal(0, 3e-4, 40), 40, 10)), open_sky(rng, 1600))
    for begin in range(150, 1500, 300):
        end = begin + rng.integers(15, 90)
        scene.fixes[:, begin:end] = scene.fixes[:, [begin - 1]] if begin % 600 == 150 else np.nan
        scene.fixes[:, end : end + 6] += rng.normal(0, 20, (2, 1)) * 0.5 ** np.arange(6)
    return scene


def wildlife(rng: Generator) -> Scene:
    """A fix an hour, from a cold start under a canopy. The animal rests, forages or travels."""
    pace = np.repeat(rng.choice([0, 0, 80, 900], 100), 4)
    error = 6.0 * rng.normal(size=(2, 400)) / np.sqrt(rng.chisquare(4, 400) / 4)
    return seen(np.cumsum(pace * rng.normal(size=(2, 400)), axis=1), error, 3600.0)


def indoors(rng: Generator, states: bool = True) -> Scene:
    """A phone that is carried into buildings, where wifi places it at one of a few spots."""
    is_inside = np.repeat(np.arange(6) % 2 == 1, 100)
    truth = steered(np.where(is_inside, 0.05, 1.4), rng.normal(0, 0.05, 600), 5.0)
    spots = rng.normal(0, 18, (2, 6, 4))[:, np.arange(600) // 100, rng.integers(4, size=200).repeat(3)]
    error = np.where(is_inside, spots + rng.normal(0, 2, (2, 600)), open_sky(rng, 600, 1.5, 2.5, 5.0))
    return seen(truth, error, 5.0, np.where(is_inside, rng.uniform(15, 40, 600), 5.0) if states else None)


def stating(rng: Generator, factor: float) -> Scene:
    """A receiver whose stated accuracy is so many times the true one."""
    size = np.exp(wander(rng, 900, 0.3, 100)[0])
    return seen(route(900, rng), size * open_sky(rng, 900, 2.5, 2.5), accuracy=factor * 1.5 * 3.7 * size)


def rtk(rng: Generator) -> Scene:
    """It states no error."""
    truth = steered(2.0, eased(rng.choice([0, 0, 0, 0.3], 60), 25, 8), 0.2)
    return seen(truth, wander(rng, 1500, 0.01, 300) + rng.normal(0, 0.005, (2, 1500)), 0.2)


def cold_start(rng: Generator) -> Scene:
    """A short trip, with a spike among its first five fixes."""
    scene = seen(route(300, rng), open_sky(rng, 300)).take(slice(200, 240))
    scene.fixes[:, rng.integers(1, 5)] += rng.normal(0, 300, 2)
    return scene


def ship(rng: Generator) -> Scene:
    """AIS: every 10 s under way and 3 min at anchor, with lost messages and times that are cut to the second."""
    speed = eased(np.array([7, 7, 4, 0, 0, 6]), 2400, 600)
    truth = steered(speed, eased(rng.choice([0, 0, 0, 0.004, -0.004], 72), 200, 40))
    truth += filtered(wander(rng, 14400, 25, 900), 120)  # it swings to its anchor
    rows = np.arange(14400)
    scene = seen(truth, open_sky(rng, 14400, 0.7, 1.5) + np.gradient(truth, axis=1) * rng.uniform(-0.5, 0.5, 14400))
    return scene.take((rows % np.where(speed > 0.5, 10, 180) == 0) & (rng.random(14400) < 0.7))


def aircraft(rng: Generator) -> Scene:
    """ADS-B at uneven times, with standard turns and up to 0.1 s of unknown delay."""
    truth = steered(eased(rng.uniform(90, 220, 6), 600, 200), eased(rng.choice([0, 0, 0.05, -0.05], 45), 80, 12), 0.5)
    error = open_sky(rng, 3600, 1.5, 1.0, 0.5) + np.gradient(truth, axis=1) * rng.uniform(-0.1, 0.1, 3600)
    return seen(truth, error, 0.5).take(rng.random(3600) < 0.25)


def runner(rng: Generator) -> Scene:
    """Smart recording: a fix when the course changes, and otherwise every 4 to 9 s."""
    turn = eased(rng.choice([0, 0, 0, 0, 0.35, -0.35, 0.05], 600), 4, 2)
    scene = seen(steered(eased(rng.uniform(2.5, 4, 24), 100, 10), turn), filtered(open_sky(rng, 2400, 2.5, 2.5), 4))
    return scene.take((abs(turn) > 0.2) | np.isin(np.arange(2400), np.cumsum(rng.integers(4, 10, 600))))


def skier(rng: Generator) -> Scene:
    """A queue, a straight lift and a weaving descent, three times, with the phone in a pocket."""
    phase = np.arange(1800) % 600
    speed = np.convolve(np.select([phase < 100, phase < 440], [0.05, 4.0], 11.0), np.ones(4) / 4, "same")
    heading = np.where(phase < 440, 0.0, np.pi + 0.9 * np.sin(phase * 0.9))
    error = open_sky(rng, 1800, 1.5, 2.5) + reflections(rng, 1800, 1.5, 40)
    return seen(steered(speed, np.diff(heading, prepend=0.0)), error)


def drone(rng: Generator) -> Scene:
    """At 10 Hz: it hovers and darts."""
    speed = eased(rng.choice([0, 0, 5, 15], 30), 100, 20)
    return seen(steered(speed, eased(rng.normal(0, 0.3, 60), 50, 10), 0.1), open_sky(rng, 3000, 0.15, 1.0, 0.1), 0.1)


def bus(rng: Generator) -> Scene:
    """A fleet's tracker, every 20 or 30 s, in a town with some tall streets."""
    is_tall = np.repeat(rng.random(24) < 0.3, 300)
    error = open_sky(rng, 7200, 1.0, 2.0) + is_tall * reflections(rng, 7200, 8.0, 25)
    return seen(route(7200, rng, 10.0), error).take(np.cumsum(rng.choice([20, 30], 230)))


SCENES: dict[str, Callable[[Generator], Scene]] = {
    "Walker under trees": walker,
    "Walker with a watch": watch,
    "Cyclist": cyclist,
    "Car": car,
    "Car, every 5 s": lambda rng: car(rng, 5),
    "Car, every 10 s": lambda rng: car(rng, 10),
    "Car, every 60 s": lambda rng: car(rng, 60),
    "Among towers": towers,
    "Among towers, every 10 s": lambda rng: towers(rng, 10),
    "Among towers, every 30 s": lambda rng: towers(rng, 30),
    "Slow wander of 8 m": wandering,
    "Traffic, every 10 s": traffic,
    "Hiker, every 10 s": hiker,
    "Ferry, every 60 s": ferry,
    "Hard corners": racer,
    "Train with tunnels": train,
    "Wildlife tag, hourly": wildlife,
    "Phone indoors": indoors,
    "Phone indoors, no accuracy": lambda rng: indoors(rng, False),
    "States a fifth of its error": lambda rng: stating(rng, 0.2),
    "States its error": lambda rng: stating(rng, 1.0),
    "States five times its error": lambda rng: stating(rng, 5.0),
    "RTK that states nothing": rtk,
    "Spike at the start": cold_start,
}
HELD_OUT: dict[str, Callable[[Generator], Scene]] = {
    "Ship": ship,
    "Aircraft": aircraft,
    "Runner, smart recording": runner,
    "Skier": skier,
    "Drone, 10 Hz": drone,
    "Bus, every 25 s": bus,
}
