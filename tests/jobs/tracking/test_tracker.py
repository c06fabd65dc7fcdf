"""Many objects, as a user tracks them."""

import pickle

import numpy as np
import pytest

import kalmanac as km
from kalmanac.jobs.tracking import gating

MOTION = km.ConstantVelocity(2, diffusion=1)
PRIOR = km.Gaussian(MOTION.State([0.0, 0.0], [0.0, 0.0]), std=[300, 300, 10, 10])


def scene(count=20, side=200, speed=5, push=1, noise=0.3, rate=10, clutter=5, frames=60, dims=2):
    """Each frame's time, detections, and the object behind each one, or -1."""
    rng = np.random.default_rng(0)
    x, v = rng.uniform(-side / 2, side / 2, (count, dims)), rng.normal(0, speed, (count, dims))
    for k in range(frames):
        v = v + rng.normal(0, push / rate**0.5, v.shape)
        x, seen = x + v / rate, np.flatnonzero(rng.random(count) < 0.9)
        false = rng.uniform(-side / 2, side / 2, (rng.poisson(clutter), dims))
        yield k / rate, np.vstack([rng.normal(x[seen], noise), false]), np.r_[seen, np.full(len(false), -1)]


def assert_followed(tracker, frames, read=lambda k, points: (points, None)):
    owners, real = [], []
    for k, (t, points, truth) in enumerate(frames):
        detections, sensor = read(k, points)
        tracks = tracker.step(detections, t, sensor=sensor)
        hit = tracks.detection >= 0
        owners += zip(tracks.id[hit], truth[tracks.detection[hit]], strict=True)
        real += list(truth[truth >= 0])
    pairs, counts = np.unique(owners, axis=0, return_counts=True)
    assert sum(counts[pairs[:, 1] == each].max(initial=0) for each in set(real)) > 0.8 * len(real)
    assert counts[pairs[:, 1] < 0].sum() < 0.03 * len(real)


def boxes(centres, size=(40, 100)):
    centres = np.reshape(centres, (-1, 2))
    return np.hstack([centres - np.divide(size, 2), centres + np.divide(size, 2)])


def flat(frames):
    frames = list(frames)
    return np.concatenate([np.full(len(z), t) for t, z, _ in frames]), np.vstack([z for _, z, _ in frames])


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"clutter": 100},
        {"count": 1, "noise": 1, "clutter": 0},
        {"count": 1000, "side": 400},
        {"side": 2000, "speed": 150, "push": 30, "noise": 5, "rate": 30},
        {"side": 3, "speed": 0.2, "push": 0.1, "noise": 0.005, "rate": 30},
        {"side": 1e4, "speed": 10, "push": 0.3, "noise": 15, "rate": 0.2},
        {"side": 100, "speed": 0.5, "push": 0.1, "rate": 1},
        {"noise": 0},
        {"dims": 3},
        {"dims": 1, "count": 2, "speed": 1, "clutter": 0},
    ],
    ids=str,
)
def test_points_are_followed_at_any_scale_with_no_settings(settings):
    assert_followed(km.Tracker.for_points(settings.get("dims", 2)), scene(**settings))


def test_clutter_alone_confirms_next_to_nothing():
    t, z = flat(scene(count=0, clutter=30, frames=300))
    assert len(km.track_all(km.Tracker.for_points(2), t, z).id) < 0.003 * len(t)


@pytest.mark.parametrize("size", [(40, 40), (20, 50), (60, 30)])
def test_boxes_are_followed_in_every_direction(size):
    frames = scene(side=1500, speed=50, push=12, noise=1, rate=30, clutter=1)
    assert_followed(km.Tracker.for_boxes(), frames, lambda k, points: (boxes(points, size), None))


@pytest.mark.parametrize(
    "motion", [MOTION, km.Switching([MOTION, km.ConstantVelocity(2, diffusion=30)], np.eye(2) * 0.9 + 0.05)]
)
def test_lidar_and_radar_share_tracks(motion):
    model = km.Model(PRIOR, motion, {"lidar": km.Position(std=0.3), "radar": km.RangeBearing(std=[0.3, 0.02])})
    polar = lambda z: np.c_[np.hypot(*z.T), np.arctan2(z[:, 1], z[:, 0])]
    tracker = km.Tracker(model, detect={"lidar": 0.9, "radar": 0.8})
    assert_followed(tracker, scene(), lambda k, z: (z, "lidar") if k % 2 else (polar(z), "radar"))
    modes = tracker.step([], 6.0, sensor="lidar").modes
    assert modes.shape[1] == 0 if motion is MOTION else modes[:, 0].mean() > 0.5


@pytest.mark.parametrize(
    "motion", [MOTION, km.Switching([MOTION, km.ConstantVelocity(2, diffusion=9)], np.eye(2) * 0.8 + 0.1)]
)
def test_one_object_at_uneven_times_is_the_filter_and_offline_the_smoother(motion):
    model, rng = km.Model(PRIOR, motion, km.Position(std=0.5)), np.random.default_rng(1)
    t = rng.uniform(0.02, 0.3, 40).cumsum()
    y = rng.normal(np.outer(t, [3, -2]), 0.5)
    y[20:25] = np.nan
    seen = np.flatnonzero(np.isfinite(y[:, 0]))
    for offline, path in enumerate([km.filter(model, y, t), km.smooth(model, y, t)]):
        rows = km.track_all(km.Tracker(model), t[seen], y[seen], frames=t, offline=bool(offline))
        at = t.searchsorted(rows.t)
        assert set(rows.id) == {1} and (len(at) == 40 if offline else 30 < len(at) < 40)
        np.testing.assert_allclose(np.c_[rows.position, rows.velocity], path.mean[at], atol=1e-7)
        np.testing.assert_allclose(rows.std, path.std[at, :2], atol=1e-7)
        assert np.array_equal(
            np.where(rows.detection < 0, -1, seen[rows.detection]), np.where(np.isin(at, seen), at, -1)
        )


def test_looking_ahead_uses_the_inputs_and_moves_nothing():
    drift = lambda x, dt, wind: km.Gaussian(x + wind * dt, var=0.01 * dt)
    tracker = km.Tracker(km.Model(km.Gaussian(0.0, std=100), drift, lambda x, bias: km.Gaussian(x + bias, std=0.1)))
    tracker.step([1.0], 0, wind=2.0, bias=1.0)
    for k in range(1, 9):
        tracks = tracker.step([2.0 * k + 1], k)
    assert [x.position.item() for x in (tracks.at(10), tracks.at(10, wind=0), tracks)] == pytest.approx([20, 16, 16])
    assert tracks.at(10).cov.item() == pytest.approx(tracks.cov.item() + 0.02)
    with pytest.raises(km.DataError, match="backwards"):
        tracks.at(7)


def test_later_frames_never_change_earlier_rows():
    t, z = flat(scene(noise=1))
    whole, early = (km.track_all(km.Tracker.for_points(2), t[t < end], z[t < end]) for end in (9, 3))
    for column, start in zip(whole, early, strict=True):
        assert len(start) and np.array_equal(column[whole.t < 3], start)


@pytest.mark.parametrize("offline", [False, True])
def test_rows_may_come_in_any_order_or_not_at_all(offline):
    t, z = flat(scene(count=3, clutter=0))
    order = np.argsort(-t, kind="stable")
    plain, mixed = (km.track_all(km.Tracker.for_points(2), t[i], z[i], offline=offline) for i in (slice(None), order))
    assert np.array_equal(plain.position, mixed.position)
    assert np.array_equal(plain.detection, np.where(mixed.detection < 0, -1, order[mixed.detection]))
    assert km.track_all(km.Tracker.for_boxes(), [], [], offline=offline, frames=[1, 2]).position.shape == (0, 4)


@pytest.mark.parametrize("score", [0.2, 0.4])
@pytest.mark.parametrize("kind", ["boxes", "points"])
def test_a_score_under_min_score_continues_a_track_but_starts_none(kind, score):
    tracker = km.Tracker.for_boxes(min_score=0.5) if kind == "boxes" else km.Tracker.for_points(2, min_score=0.5)
    shape = boxes if kind == "boxes" else np.array
    for k in range(60):
        tracks = tracker.step(shape([[k / 5, 0], [500, 0]]), k / 30, [0.9 if k < 20 else score, score])
        if k < 3:
            continue
        assert tracks.id.tolist() == [1] and tracks.detection.tolist() == [0]


@pytest.mark.parametrize(
    ("hidden", "empty_frames", "id"), [(30, True, 1), (30, False, 1), (90, True, 2), (900, False, 2)]
)
def test_an_object_is_found_again_unless_it_was_gone_too_long(hidden, empty_frames, id):
    tracker = km.Tracker.for_boxes()
    for k in range(hidden + 40):
        if (visible := not 30 <= k < 30 + hidden) or empty_frames:
            tracks = tracker.step(boxes([2 * k, 0] * visible), k / 30, [0.9] * visible)
    assert tracks.id.tolist() == [id]


def test_the_unit_of_boxes_does_not_matter_and_sizes_stay_positive():
    t = np.arange(60) / 30
    z = np.vstack([boxes([100 * now, 0], 200 * np.exp(-now) * np.array([0.4, 1])) for now in t])
    pixels, shares = (km.track_all(km.Tracker.for_boxes(), t, z * unit, frames=t + 2) for unit in (1, 1e-3))
    np.testing.assert_allclose(pixels.position, shares.position * 1e3, atol=1e-8)
    assert set(pixels.id) == {1} and (pixels.position[:, 2:] > pixels.position[:, :2]).all()


@pytest.mark.parametrize("kind", ["boxes", "points"])
def test_a_thousand_identical_detections(kind, monkeypatch):
    tracker = km.Tracker.for_boxes() if kind == "boxes" else km.Tracker.for_points(4)
    same = np.tile([0, 0, 10, 10], (1000, 1))
    for k in range(4):
        tracks = tracker.step(same, k / 30, np.full(1000, 0.99))
    assert sorted(tracks.detection) == list(range(1000))
    monkeypatch.setattr(gating, "MOST_PAIRS", 100_000)
    with pytest.raises(km.DataError, match="duplicate"):
        tracker.step(same, 0.2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"detections": [[0, 0, 9, 9], [0, np.nan, 9, 9]]}, "detection 1 .*NaN"),
        ({"detections": [[0, 0, 9, 9], [0, 0, np.inf, 9]]}, "detection 1 .*infinite"),
        ({"detections": [[0, 0, 9, 9], [20, 0, 9, 9]]}, "detection 1 .*inverted"),
        ({"detections": [[0, 0, 9]]}, "shape"),
        ({"scores": [0.9, np.nan]}, "detection 1 .*score"),
        ({"scores": [90, 80]}, "detection 0 .*percent"),
        ({"scores": [0.9]}, "one for each"),
        ({"t": 0.01}, "backwards"),
        ({"t": np.nan}, "finite"),
        ({"sensor": "radar"}, "no sensor"),
        ({"wind": 3}, "no input"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(change, message):
    tracker, good = km.Tracker.for_boxes(), {"detections": boxes([[0, 0], [300, 0]]), "scores": [0.9, 0.9], "t": 0.2}
    tracker.step(**good | {"t": 0.1})
    twin = pickle.loads(pickle.dumps(tracker))
    with pytest.raises(km.DataError, match=message):
        tracker.step(**good | change)
    ours, theirs = tracker.step(**good), twin.step(**good)
    assert len(ours) == 2 and np.array_equal(ours.cov, theirs.cov) and np.array_equal(ours.id, theirs.id)


def test_a_model_that_breaks_is_named_and_changes_nothing():
    tracker = km.Tracker(km.Model(PRIOR, MOTION, lambda s, t: km.Gaussian(s.position, std=np.sqrt(5 - t))))
    tracker.step([[1, 2]], 0)
    before = tracker.follower.states.copy()
    with pytest.raises(km.ModelError, match="sensor"):
        tracker.step([[1, 2]], 6)
    assert tracker.t == 0 and np.array_equal(tracker.follower.states, before)


def test_a_prior_must_bound_what_one_detection_leaves_open():
    prior = km.Gaussian(MOTION.State([0.0, 0.0], [0.0, 0.0]), std=np.inf)
    with pytest.raises(km.ModelError, match="finite std"):
        km.Tracker(km.Model(prior, MOTION, km.Position(std=1))).step([[1, 2]], 0)


def test_what_a_tracker_keeps_does_not_grow():
    tracker, rng, sizes = km.Tracker.for_points(2), np.random.default_rng(0), []
    for k in range(3000):
        tracker.step([[100.0 * (k // 20), 0.0], *rng.uniform(-99, 99, (3, 2))], k / 10)
        if k % 1000 == 999:
            sizes.append(len(pickle.dumps(tracker)))
    assert sizes[-1] < 1.3 * sizes[0]


@pytest.mark.parametrize("offline", [False, True])
def test_a_users_model_and_the_learnt_one_agree_on_what_exists(offline):
    t = np.arange(40).repeat(3) / 10
    z = np.c_[t, np.tile([0.0, 50.0, 100.0], 40)]
    scores = np.where(t < 2, np.tile([0.95, 0.9, 0.3], 40), np.tile([0.95, 0.35, 0.3], 40))
    own = km.Tracker(km.Model(PRIOR, MOTION, km.Position(std=0.3)))
    ours, learnt = (
        km.track_all(x, t, z, scores, offline=offline) for x in (own, km.Tracker.for_points(2, min_score=0.5))
    )
    assert set(ours.id) == {1, 2} and len(ours.id) > 75
    assert np.array_equal(ours.id, learnt.id) and np.array_equal(ours.detection, learnt.detection)


def test_a_users_model_drops_clutter_soon_and_reports_a_missed_track_briefly():
    tracker = km.Tracker(km.Model(PRIOR, MOTION, km.Position(std=0.3)))
    for t, points, _ in scene(count=3, clutter=50):
        tracker.step(points, t)
    assert len(tracker.follower.states) < 5 * 50
    counts = [len(tracker.step([], 6 + k / 10)) for k in range(5)]
    assert counts[0] == 3 and counts[-1] == 0
