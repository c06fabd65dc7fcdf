"""The ready-made trackers on public detections, against their truth."""

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

import kalmanac as km


def identity_f1(rows, truth, fps):
    """IDF1: the share of boxes that overlap their object by half, when each id stands for one object throughout."""
    counts = np.zeros((rows.id.max() + 1, int(truth[:, 1].max()) + 1))
    for t, id, box in zip(rows.t, rows.id, rows.position, strict=True):
        real = truth[truth[:, 0] == round(t * fps)]
        sides = np.minimum(box[2:], real[:, 2:4] + real[:, 4:6]) - np.maximum(box[:2], real[:, 2:4])
        shared = sides.clip(0).prod(axis=1)
        union = np.prod(box[2:] - box[:2]) + real[:, 4:6].prod(axis=1) - shared
        counts[id, real[shared > union / 2, 1].astype(int)] += 1
    return 2 * counts[linear_sum_assignment(counts, maximize=True)].sum() / (len(rows.id) + len(truth))


@pytest.mark.parametrize("sequence", ["TUD-Campus", "TUD-Stadtmitte"])
def test_pedestrians_keep_their_identities_and_hindsight_helps(recordings, sequence):
    found, truth = (
        np.loadtxt(recordings / "boxes/mot15" / sequence / name, delimiter=",") for name in ("det.txt", "gt.txt")
    )
    boxes = np.c_[found[:, 2:4], found[:, 2:4] + found[:, 4:6]]
    causal, offline = (
        identity_f1(km.track_all(km.Tracker.for_boxes(), found[:, 0] / 25, boxes, found[:, 6], offline=each), truth, 25)
        for each in (False, True)
    )
    assert 0.5 < causal < offline
