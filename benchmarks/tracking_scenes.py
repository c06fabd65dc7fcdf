"""Simulated kinds of scene, unlike the recordings that chose the constants: python -m benchmarks.tracking_scenes

It prints HOTA beside the `trackers` package, and needs `trackeval`.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

import kalmanac as km

FPS, FRAMES = 25, 300
FISH = 24.0  # pixels: the distance at which a point is no match, and the side of the box that a peer gets for it


class Shot(NamedTuple):
    """One frame. `truth` and `detections` are points, or boxes by their corners."""

    ids: np.ndarray
    truth: np.ndarray
    detections: np.ndarray
    scores: np.ndarray


Followed = list[tuple[np.ndarray, np.ndarray]]  # each frame's ids and positions


def _shot(rng: np.random.Generator, ids: np.ndarray, truth: np.ndarray, seen: np.ndarray, false: np.ndarray) -> Shot:
    log_odds = np.r_[rng.normal(1.5, 1, len(seen)), rng.normal(-1, 1, len(false))]
    return Shot(ids, truth, np.vstack([seen, false]), 1 / (1 + np.exp(-log_odds)))


def fish(rng: np.random.Generator, count: int = 30) -> Iterator[Shot]:
    """Points that school, dart and glide. One that is beneath another is not detected."""
    place, heading, speed = rng.uniform(100, 500, (count, 2)), rng.uniform(0, 2 * np.pi, count), np.full(count, 3.0)
    for _ in range(FRAMES):
        darts = rng.random(count) < 0.05
        inwards = (place.mean(axis=0) + 300) / 2 - place
        heading += 0.06 * np.sin(np.arctan2(inwards[:, 1], inwards[:, 0]) - heading)
        heading += rng.normal(0, np.where(darts, 1.2, 0.08))
        speed = np.where(darts, rng.uniform(4, 10, count), 0.9 * speed + 0.2)
        place = place + speed[:, None] * np.c_[np.cos(heading), np.sin(heading)]
        is_seen = (rng.random(count) < 0.95) & ~np.tril(cdist(place, place) < 6, -1).any(axis=1)
        false = rng.uniform(0, 600, (rng.poisson(1.5), 2))
        yield _shot(rng, np.arange(count), place, rng.normal(place[is_seen], 1), false)


def drone(rng: np.random.Generator, count: int = 120) -> Iterator[Shot]:
    """Small boxes, half of them parked, under a camera that flies, yaws and zooms."""
    ground = rng.uniform(-900, 900, (count, 2)) @ [1, 1j]
    velocity = rng.normal(0, 1, (count, 2)) @ [1, 1j] * (rng.random(count) < 0.5)
    sizes, yaw, turning = rng.uniform(12, 30, (count, 2)), 0.0, 0.0
    for k in range(FRAMES):
        turning = 0.95 * turning + rng.normal(0, 0.003)
        yaw += turning
        zoom = np.exp(0.35 * np.sin(k / 35))
        image = (ground + k * (velocity - 1) + 150) * zoom * np.exp(1j * yaw)
        centres = np.c_[image.real, image.imag] + rng.normal(0, 1, 2)
        (ids,) = (abs(centres) < [640, 360]).all(axis=1).nonzero()
        boxes = _boxes(centres, zoom * sizes)[ids]
        strays = rng.poisson(3)
        false = _boxes(rng.uniform(-1, 1, (strays, 2)) * [640, 360], zoom * rng.uniform(12, 30, (strays, 2)))
        yield _shot(rng, ids, boxes, rng.normal(boxes[rng.random(len(ids)) < 0.85], 0.8), false)


def molecules(rng: np.random.Generator, count: int = 60) -> Iterator[Shot]:
    """Points that diffuse, each at its own pace, and blink for some frames at a time."""
    place, pace, is_lit = rng.uniform(0, 900, (count, 2)), rng.lognormal(0.5, 0.6, (count, 1)), np.ones(count, bool)
    for _ in range(FRAMES):
        place = place + rng.normal(0, pace, (count, 2))
        is_lit = rng.random(count) < np.where(is_lit, 0.95, 0.3)
        yield _shot(rng, np.arange(count), place, rng.normal(place[is_lit], 1.5), rng.uniform(0, 900, (3, 2)))


def radar(rng: np.random.Generator, count: int = 8) -> Iterator[Shot]:
    """A few points that bank now and then, in five times as much clutter."""
    place, velocity = rng.uniform(0, 2000, (count, 2)), 6 * np.exp(1j * rng.uniform(0, 7, count))
    turning = np.zeros(count)
    for _ in range(FRAMES):
        turning = np.where(rng.random(count) < 0.03, rng.choice([-0.08, 0, 0, 0.08], count), turning)
        velocity = velocity * np.exp(1j * turning)
        place = place + np.c_[velocity.real, velocity.imag]
        seen = rng.normal(place[rng.random(count) < 0.8], 3)
        yield _shot(rng, np.arange(count), place, seen, rng.uniform(-500, 2500, (5 * count, 2)))


def conveyor(rng: np.random.Generator) -> Iterator[Shot]:
    """Like boxes in two rows, on a belt that stops and starts."""
    along, across = -np.cumsum(rng.uniform(55, 90, 80)) + 1200, np.tile([200, 270], 40)
    for k in range(FRAMES):
        along = along + 14 * np.clip(2 * np.sin(k / 15) + 1, 0, 1)
        (ids,) = ((along > 0) & (along < 1200)).nonzero()
        boxes = _boxes(np.c_[along, across], 48)[ids]
        yield _shot(rng, ids, boxes, rng.normal(boxes[rng.random(len(ids)) < 0.95], 1), np.empty((0, 4)))


def football(rng: np.random.Generator, count: int = 22) -> Iterator[Shot]:
    """Players who hide one another, and a small fast ball, under a camera that pans after it."""
    place, velocity, pan = rng.uniform(0, [1600, 600], (count + 1, 2)), np.zeros((count + 1, 2)), 0.0
    sizes, target = np.vstack([np.tile([26, 64], (count, 1)), [12, 12]]), 0
    for _ in range(FRAMES):
        velocity = 0.96 * velocity + rng.normal(0, 0.6, velocity.shape)
        away = place[target] - place[-1]
        target = rng.integers(count) if np.hypot(*away) < 20 else target
        velocity[-1] = 18 * away / np.hypot(*away)
        place, pan = place + velocity, pan + 0.03 * (place[-1, 0] - 640 - pan)
        boxes = _boxes(place - [pan, 0], sizes)
        (ids,) = (abs(place[:, 0] - pan - 640) < 640).nonzero()
        is_seen = (rng.random(count + 1) < 0.93) & ~np.tril(_similarity(boxes, boxes) > 0.35, -1).any(axis=1)
        seen = rng.normal(boxes, 0.04 * np.tile(sizes, 2))[ids[is_seen[ids]]]
        yield _shot(rng, ids, boxes[ids], seen, _boxes(rng.uniform(0, [1280, 600], (rng.poisson(1), 2)), sizes[0]))


def motorway(rng: np.random.Generator, count: int = 40) -> Iterator[Shot]:
    """Boxes that come from the horizon under a bridge, and so grow and gather speed."""
    lane = rng.integers(-2, 3, count)
    depth, speed = np.linspace(30, 450, count), 1.1 + 0.1 * lane
    for k in range(FRAMES):
        (ids,) = (abs(depth - k * speed - 66) < 54).nonzero()
        scale = 1000 / (depth - k * speed)[ids, None]
        boxes = _boxes(np.c_[3.5 * lane[ids], np.full(len(ids), 6)] * scale, scale * [1.9, 1.5])
        seen = rng.normal(boxes, 0.3 + 0.04 * scale)[rng.random(len(ids)) < 0.9]
        yield _shot(rng, ids, boxes, seen, _boxes(rng.uniform(-600, 600, (rng.poisson(0.5), 2)), 30))


def swarm(rng: np.random.Generator, count: int = 15) -> Iterator[Shot]:
    """Points that circle a lamp, with low scores, among as many specks."""
    angle, radius = rng.uniform(0, 7, count), rng.uniform(60, 400, count)
    for _ in range(FRAMES):
        radius = abs(radius + rng.normal(0, 2, count))
        angle = angle + rng.normal(9, 1, count) / np.maximum(radius, 40)
        place = radius[:, None] * np.c_[np.cos(angle), np.sin(angle)]
        seen = rng.normal(place[rng.random(count) < 0.75], 1.5)
        shot = _shot(rng, np.arange(count), place, seen, rng.uniform(-450, 450, (count, 2)))
        yield shot._replace(scores=0.8 * shot.scores)


def colonnade(rng: np.random.Generator, count: int = 25) -> Iterator[Shot]:
    """People who walk both ways behind pillars, which hide them for half a second."""
    place = rng.uniform(0, [1800, 500], (count, 2))
    velocity = np.c_[rng.choice([-1, 1], count) * rng.normal(5, 0.7, count), np.zeros(count)]
    for _ in range(FRAMES):
        velocity = velocity + rng.normal(0, 0.08, velocity.shape)
        place = place + velocity
        (ids,) = (abs(place[:, 0] - 900) < 900).nonzero()
        boxes = _boxes(place, np.array([45, 120]))[ids]
        seen = rng.normal(boxes[place[ids, 0] % 200 > 65], 3)
        yield _shot(
            rng, ids, boxes, seen, _boxes(rng.uniform(0, [1800, 500], (rng.poisson(1), 2)), np.array([45, 120]))
        )


def _boxes(centres: np.ndarray, sizes: np.ndarray | float) -> np.ndarray:
    return np.hstack([centres - sizes / 2, centres + sizes / 2])


def ours(shots: list[Shot], offline: bool) -> Followed:
    detections, scores = np.vstack([x.detections for x in shots]), np.concatenate([x.scores for x in shots])
    times = np.arange(len(shots)) / FPS
    tracker = km.Tracker.for_points(2) if detections.shape[1] == 2 else km.Tracker.for_boxes()
    rows = km.track_all(tracker, times.repeat([len(x.scores) for x in shots]), detections, scores, offline=offline)
    return [(rows.id[rows.t == t], rows.position[rows.t == t]) for t in times]


def peer(shots: list[Shot], name: str) -> Followed:
    import supervision
    import trackers

    tracker, followed = getattr(trackers, name)(frame_rate=FPS), []
    for shot in shots:
        is_point = shot.detections.shape[1] == 2
        boxes = _boxes(shot.detections, FISH) if is_point else shot.detections
        found = tracker.update(supervision.Detections(boxes, confidence=shot.scores))
        ids, boxes = found.tracker_id[found.tracker_id >= 0], found.xyxy[found.tracker_id >= 0]
        followed.append((ids, boxes[:, :2] + FISH / 2 if is_point else boxes))
    return followed


def _similarity(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.shape[1] == 2:
        return np.asarray((1 - cdist(a, b) / FISH).clip(0))
    shared = (np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2])).clip(0).prod(axis=2)
    area_a, area_b = ((x[:, 2:] - x[:, :2]).prod(axis=1) for x in (a, b))
    return np.asarray(shared / (area_a[:, None] + area_b - shared))


def hota(shots: list[Shot], follow: Callable[[list[Shot]], Followed]) -> float:
    from trackeval.metrics import HOTA

    followed = follow(shots)
    data: dict[str, object] = {
        "similarity_scores": [_similarity(x.truth, found) for x, (_, found) in zip(shots, followed, strict=True)]
    }
    for side, ids in (("gt", [x.ids for x in shots]), ("tracker", [ids for ids, _ in followed])):
        distinct = np.unique(np.concatenate(ids))
        data[f"{side}_ids"] = [distinct.searchsorted(each) for each in ids]
        data[f"num_{side}_ids"] = len(distinct)
        data[f"num_{side}_dets"] = sum(map(len, ids))
    return 100 * float(HOTA().eval_sequence(data)["HOTA"].mean())


def main(peers: tuple[str, ...] = ("SORTTracker", "ByteTrackTracker", "OCSORTTracker")) -> None:
    followers = {"causal": partial(ours, offline=False), "offline": partial(ours, offline=True)}
    followers |= {name: partial(peer, name=name) for name in peers}
    for scene in (fish, drone, molecules, radar, conveyor, football, motorway, swarm, colonnade):
        recordings = [list(scene(np.random.default_rng(seed))) for seed in range(2)]
        for name, follow in followers.items():
            print(f"{scene.__name__}, {name}: {np.mean([hota(shots, follow) for shots in recordings]):.1f}")


if __name__ == "__main__":
    main()
