"""Give identities to a detector's boxes, a frame at a time, as people pass behind a pillar. The data are simulated."""

import matplotlib.pyplot as plt
import numpy as np

import kalmanac as km

rng = np.random.default_rng(0)
FPS, PILLAR = 30, (600, 660)
start = np.array([[100, 260], [1150, 300], [250, 400], [1000, 430], [380, 180]])
velocity = np.array([[130, 5], [-150, -8], [110, -6], [-95, 4], [75, 3]])  # pixels a second
half = start[:, 1:] * [0.08, 0.2]  # the nearer, the larger


def true_boxes(t):
    return np.hstack([start + velocity * t - half, start + velocity * t + half])


def detect(t):
    """What a detector returns: boxes (N, 4) as left, top, right, bottom, and scores (N,). Some are false."""
    x = true_boxes(t)[:, [0, 2]].mean(axis=1)
    seen = (rng.random(len(x)) < 0.92) & ((x < PILLAR[0]) | (x > PILLAR[1]))
    false = np.tile(rng.uniform([0, 100], [1200, 450], (rng.poisson(0.5), 2)), 2) + np.array([0, 0, 50, 120])
    boxes = np.vstack([true_boxes(t)[seen] + rng.normal(0, 3, (seen.sum(), 4)), false])
    return boxes, np.r_[rng.uniform(0.7, 0.98, seen.sum()), rng.uniform(0.1, 0.5, len(false))]


tracker, trails, detected, misses = km.Tracker.for_boxes(), {}, [], []
for t in np.arange(6 * FPS) / FPS:
    boxes, scores = detect(t)
    tracks = tracker.step(boxes, t, scores)
    detected += [(t, *box) for box in boxes]
    for identity, box in zip(tracks.id, tracks.position, strict=True):
        trails.setdefault(identity, []).append((t, *box))

# Each identity is held to one person throughout, so that a swap counts as a large error.
for trail in map(np.array, trails.values()):
    apart = np.array([true_boxes(t) - box for t, *box in trail])
    misses.append(np.sqrt(np.mean(apart**2, axis=(0, 2))).min())
error = max(misses)
print(f"{len(trails)} identities for {len(start)} people; the worst is off by {error:.1f} px, from boxes good to 3 px")

figure, (image, history) = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
image.axvspan(*PILLAR, color="0.9")
history.axhspan(*PILLAR, color="0.9", label="pillar")
detected = np.array(detected)
history.plot(detected[:, 0], detected[:, [1, 3]].mean(axis=1), ".", ms=2, color="0.5", label="detections")
for identity, trail in trails.items():
    t, left, top, right, bottom = np.transpose(trail)
    (line,) = history.plot(t, (left + right) / 2, lw=1.2)
    size = right[-1] - left[-1], bottom[-1] - top[-1]
    image.plot((left + right) / 2, bottom, lw=1, color=line.get_color())
    image.add_patch(plt.Rectangle((left[-1], top[-1]), *size, fill=False, color=line.get_color()))
    image.text(left[-1], top[-1] - 8, identity, color=line.get_color())
image.set(xlim=(0, 1280), ylim=(720, 0), aspect="equal", xlabel="x (px)", ylabel="y (px)")
history.set(xlabel="time (s)", ylabel="x (px)")
history.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False)
figure.savefig("detector.png", dpi=80)
