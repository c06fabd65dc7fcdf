"""Two simulated kinds of scene that played no part in the tracker's design: python -m benchmarks.tracking_scenes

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
    for scene in (fish, drone):
        recordings = [list(scene(np.random.default_rng(seed))) for seed in range(2)]
        for name, follow in followers.items():
            print(f"{scene.__name__}, {name}: {np.mean([hota(shots, follow) for shots in recordings]):.1f}")


if __name__ == "__main__":
    main()
