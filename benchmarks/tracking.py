"""Many objects, a frame at a time."""

import numpy as np

import kalmanac as km

from .harness import Race, workload


@workload("tracker", "200 boxes over 100 frames, one frame a call", "trackers")
def tracker(rng: np.random.Generator) -> Race:
    import supervision
    import trackers

    starts, velocities = rng.uniform(0, 4000, (200, 2)), rng.normal(0, 2, (200, 2))
    frames = []
    for k in range(100):
        centres = (starts + k * velocities + rng.normal(size=starts.shape))[rng.random(200) < 0.95]
        frames.append((np.hstack([centres - 20, centres + 20]), np.full(len(centres), 0.9)))

    # The two filter differently, so what must agree is the share of each frame's boxes that is on a track.
    def ours() -> list[float]:
        step = km.Tracker.for_boxes().step
        matched = [step(boxes, k / 30, scores).detection for k, (boxes, scores) in enumerate(frames)]
        return [np.sum(rows >= 0) / len(boxes) for rows, (boxes, _) in zip(matched, frames, strict=True)][20:]

    def peer() -> list[float]:
        update = trackers.SORTTracker().update
        ids = [update(supervision.Detections(boxes, confidence=scores)).tracker_id for boxes, scores in frames]
        return [np.mean(each >= 0) for each in ids][20:]

    return Race(ours, peer, tolerance=0.03)
