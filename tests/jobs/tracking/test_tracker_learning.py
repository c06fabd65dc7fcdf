"""The ready-made trackers on simulated scenes, each with one kind of trouble."""

import numpy as np
import pytest

import kalmanac as km

FRAMES = np.arange(120)
KINDS = pytest.mark.parametrize("kind", ["boxes", "points"])


def path(x, y=0.0, score=0.9, seen=True, label=0):
    """One object's rows of frame, x, y, score and label."""
    rows = np.column_stack(np.broadcast_arrays(FRAMES, x, y, score, label)).astype(float)
    return rows[np.broadcast_to(seen, FRAMES.shape)]


def clutter(count, low, high, seed=1):
    rng = np.random.default_rng(seed)
    frames = FRAMES.repeat(count)
    return np.c_[frames, rng.uniform(0, 1500, (len(frames), 2)), rng.uniform(low, high, len(frames)), 0 * frames]


def follow(kind, *objects, size=40, noise=0.5, offline=False, labelled=False, seed=0, **settings):
    """The tracks' rows, and the ids that each object's detections got."""
    rows = np.vstack(objects)
    who = np.arange(len(objects)).repeat([len(each) for each in objects])
    places = rows[:, 1:3]
    detections = np.c_[places - size / 2, places + size / 2] if kind == "boxes" else places
    detections = np.random.default_rng(seed).normal(detections, noise)
    tracker = km.Tracker.for_boxes(**settings) if kind == "boxes" else km.Tracker.for_points(2, **settings)
    classes = rows[:, 4] if labelled else None
    found = km.track_all(
        tracker, rows[:, 0] / 30, detections, rows[:, 3], classes=classes, frames=FRAMES / 30, offline=offline
    )
    hit = found.detection >= 0
    return found, [found.id[hit][who[found.detection[hit]] == k] for k in range(len(objects))]


def assert_one_id_each(kind, *objects, share=0.85, **settings):
    _, ids = follow(kind, *objects, **settings)
    assert [len(set(each)) for each in ids] == [1] * len(objects)
    assert len(set(np.concatenate(ids))) == len(objects)
    assert all(len(own) >= share * len(rows) for own, rows in zip(ids, objects, strict=True))


@KINDS
@pytest.mark.parametrize("speed", [15, 40, 100])
def test_a_small_fast_object(kind, speed):
    assert_one_id_each(kind, path(speed * FRAMES, 0.2 * (FRAMES - 60) ** 2), size=12)


@KINDS
def test_a_bouncing_ball_among_slow_players(kind):
    ball = path(25 * FRAMES, 30 * abs(FRAMES % 40 - 20))
    assert_one_id_each(kind, ball, *(path(600 * k + FRAMES, 900) for k in range(4)), size=14)


@KINDS
def test_an_object_that_starts_from_rest(kind):
    assert_one_id_each(kind, path(20 * (FRAMES - 60).clip(0)), path(0, 500), path(700, 500))


@KINDS
@pytest.mark.parametrize("camera", ["swings", "shakes", "starts"])
def test_a_camera_that_moves(kind, camera):
    pan = {
        "swings": 150 * np.sin(FRAMES / 5),
        "shakes": np.random.default_rng(2).normal(0, 10, len(FRAMES)),
        "starts": 30 * (FRAMES - 50).clip(0),
    }[camera]
    hidden = path(pan + 75, 300, seen=(FRAMES < 70) | (FRAMES > 85))
    assert_one_id_each(kind, hidden, *(path(pan + 200 * k + (k - 3) * FRAMES / 5, 100 * (k % 2)) for k in range(7)))


@KINDS
@pytest.mark.parametrize("score", [0.12, 0.3, 0.45])
def test_steady_low_scores(kind, score):
    scores = score * np.random.default_rng(0).uniform(0.85, 1.15, (2, len(FRAMES)))
    assert_one_id_each(kind, path(3 * FRAMES, score=scores[0]), path(500, 2 * FRAMES, score=scores[1]))


@KINDS
@pytest.mark.parametrize(("offline", "share"), [(False, 0.8), (True, 1)])
@pytest.mark.parametrize("score", [0.15, 0.3, 0.45])
def test_a_steady_low_score_beside_high_ones(kind, score, offline, share):
    assert_one_id_each(kind, path(3 * FRAMES), path(500, 300 + FRAMES, score=score), offline=offline, share=share)


@KINDS
@pytest.mark.parametrize("offline", [False, True])
def test_a_steady_object_among_clutter_that_scores_as_it_does(kind, offline):
    objects = path(3 * FRAMES), path(3 * FRAMES, 700), path(500, 300 + FRAMES, score=0.3)
    _, (*_, weak, junk) = follow(kind, *objects, clutter(3, 0.1, 0.5), offline=offline)
    assert len(set(weak)) == 1 and len(weak) > 60 and not len(junk)


@KINDS
def test_weak_mistakes_that_last_a_while_start_no_track(kind):
    places = np.random.default_rng(0).uniform(200, 1500, (40, 2))
    mistakes = [path(*place, score=0.3, seen=abs(FRAMES - 3 * k) <= k % 5) for k, place in enumerate(places)]
    _, (real, *false) = follow(kind, path(3 * FRAMES), *mistakes)
    assert len(real) > 110 and sum(map(len, false)) < 5


@KINDS
@pytest.mark.parametrize("every", [2, 3, 5, 8])
@pytest.mark.parametrize("score", [0.75, 0.9])
def test_an_object_that_is_seen_now_and_then(kind, every, score):
    rare = path(900 - 2 * FRAMES, 400, score=score, seen=FRAMES % every == 0)
    assert_one_id_each(kind, path(3 * FRAMES), rare, share=0.8)


@KINDS
@pytest.mark.parametrize(("real", "false"), [(0.8, (0.1, 0.5)), (0.999, (0.5, 0.95)), (0.4, (0.05, 0.2)), (1, (1, 1))])
def test_what_scores_mean_is_learnt(kind, real, false):
    objects = [path(300 * k + 2 * FRAMES, 200 * k + 100, score=real) for k in range(4)]
    _, (*ids, junk) = follow(kind, *objects, clutter(6, *false))
    assert all(np.bincount(each).max() > 105 for each in ids) and len(junk) < (50 if false[0] == real else 15)  # of 720


@KINDS
@pytest.mark.parametrize("offline", [False, True])
@pytest.mark.parametrize(("min_score", "followed"), [(0, [1, 1]), (0.2, [1, 1]), (0.5, [1, 0]), (0.95, [0, 0])])
def test_min_score_decides_what_starts_a_track(kind, min_score, followed, offline):
    _, ids = follow(kind, path(FRAMES), path(FRAMES, 500, score=0.25), min_score=min_score, offline=offline)
    assert [len(set(each)) for each in ids] == followed


@KINDS
@pytest.mark.parametrize("noise", [0.3, 3])
def test_the_noise_is_learnt_and_hindsight_is_closer(kind, noise):
    objects = [path(2 * FRAMES, 300 * k) for k in range(5)]
    errors = []
    for offline in (False, True):
        found, _ = follow(kind, *objects, noise=noise, offline=offline)
        error = found.position[:, 0] + 20 * (kind == "boxes") - 60 * found.t
        late = found.t > 1
        errors.append(np.sqrt(np.mean(error[late] ** 2)))
        assert np.mean(abs(error[late]) < 2 * found.std[late, 0]) > 0.9
    assert errors[1] < errors[0] < 0.7 * noise


@pytest.mark.parametrize("offline", [False, True])
def test_std_allows_for_an_error_that_the_detector_repeats(offline):
    biases = np.random.default_rng(3).normal(0, 1, 20)
    objects = [path(2 * FRAMES + bias, 300 * k) for k, bias in enumerate(biases)]
    found, _ = follow("points", *objects, noise=0.5, offline=offline)
    ratios = ((found.position[:, 0] - 60 * found.t) / found.std[:, 0])[found.t > 1]
    assert 0.7 < np.sqrt(np.mean(ratios**2)) / np.sqrt(np.mean(biases**2)) < 1.2


def test_a_slim_box_is_doubted_across_by_a_share_of_its_length():
    tracker = km.Tracker.for_boxes()
    for frame in range(30):
        left, top, *_ = tracker.step([[frame, 0, frame + 40, 160]], frame / 30, [0.9]).std[:1].T
    assert 0.9 < left / top < 1  # and not the quarter of its shape


def test_objects_that_are_seen_in_short_bursts():
    objects = [path(3 * FRAMES, 100 * k, seen=(FRAMES + 7 * k) % 30 < 6) for k in range(3)]
    _, ids = follow("points", *objects, noise=0.7)
    assert len(set(np.concatenate(ids))) <= 5  # of 12 bursts


@pytest.mark.parametrize(("offline", "share"), [(False, 0.8), (True, 0.9)])
def test_lasting_objects_are_reported_from_among_far_more_clutter(offline, share):
    rng = np.random.default_rng(2)
    objects = [path(200 * k + 3 * FRAMES, 300 * k, seen=rng.random(len(FRAMES)) < 0.85) for k in range(5)]
    junk = clutter(25, 0, 1)
    for rows, log_odds in [(junk, -1), *((each, 1.5) for each in objects)]:
        rows[:, 3] = 1 / (1 + np.exp(-rng.normal(log_odds, 1, len(rows))))
    _, (*ids, false) = follow("points", *objects, junk, offline=offline)
    assert sum(map(len, ids)) > share * sum(map(len, objects)) and len(false) < 15


@KINDS
def test_hindsight_keeps_a_short_track_where_there_is_no_clutter(kind):
    assert_one_id_each(kind, path(FRAMES), path(FRAMES, 500, seen=abs(FRAMES - 60) < 3), offline=True, share=1)


def test_a_scale_that_is_given_is_held():
    tracker = km.Tracker.for_points(1, std=2.0, speed=5.0, acceleration=0.5)
    motion, t = km.ConstantVelocity(1, diffusion=0.25), np.arange(60) / 10
    model = km.Model(km.Gaussian(motion.State([0.0], [0.0]), std=[np.inf, 5]), motion, km.Position(std=2))
    y = np.random.default_rng(0).normal(t[:, None], 0.3)
    rows, smoothed = km.track_all(tracker, t, y, offline=True), km.smooth(model, y, t)
    np.testing.assert_allclose(np.c_[rows.position, rows.velocity], smoothed.mean, atol=1e-3)
    np.testing.assert_allclose(rows.std, smoothed.std[:, :1], rtol=1e-3)


@KINDS
def test_a_label_that_flickers_keeps_its_track(kind):
    labels = np.random.default_rng(0).random(len(FRAMES)) < 0.25
    assert_one_id_each(kind, path(2 * FRAMES, label=labels), path(500, FRAMES, label=2), labelled=True)


@KINDS
def test_classes_that_share_a_place_stay_apart(kind):
    assert_one_id_each(kind, path(2 * FRAMES, label=0), path(2 * FRAMES, label=1), labelled=True)


@KINDS
def test_another_class_does_not_inherit_a_track(kind):
    before, after = path(2 * FRAMES, seen=FRAMES < 50), path(2 * FRAMES, seen=FRAMES > 55, label=1)
    assert_one_id_each(kind, before, after, labelled=True)


def test_a_users_model_keeps_classes_apart_too():
    motion, rng = km.ConstantVelocity(1, diffusion=1), np.random.default_rng(0)
    tracker = km.Tracker(
        km.Model(km.Gaussian(motion.State([0.0], [0.0]), std=9), motion, km.Position(std=0.3)), clutter=0.01
    )
    for k in range(40):
        classes = rng.permutation(["rider", "bicycle"])
        tracks = tracker.step(rng.normal(k / 10, 0.3, 2), k / 10, classes=classes)
        assert k < 10 or (len(tracks) == 2 and tracks.label.tolist() == classes[tracks.detection].tolist())


def test_supervision_detections_go_in_and_come_out():
    supervision = pytest.importorskip("supervision")
    tracker = km.Tracker.for_boxes()
    assert len(tracker.update(supervision.Detections.empty()).tracker_id) == 0
    for k in range(8):
        order = np.roll(np.arange(3), k)
        boxes = np.array([[k, 0, k + 40, 90], [300, k, 340, k + 90], [600, 0, 640, 90]], np.float32)
        given = supervision.Detections(
            boxes[order], confidence=np.array([0.95, 0.9, 0.05])[order], class_id=order, data={"name": order + 10}
        )
        tracked = tracker.update(given)
    assert isinstance(tracked, supervision.Detections) and given.tracker_id is None
    assert sorted(zip(tracked.tracker_id, tracked.class_id, tracked["name"], strict=True)) == [(1, 0, 10), (2, 1, 11)]
    assert tracker.step(given, 1.0).label.tolist() == [0, 1]
    with pytest.raises(km.DataError, match="step"):
        tracker.update(boxes)


@pytest.mark.parametrize("offline", [False, True])
def test_a_detectors_result_that_is_given_again_is_no_news(offline):
    rng = np.random.default_rng(0)
    truth = np.stack([np.c_[8.0 * FRAMES, 0 * FRAMES + 200 * k] for k in range(3)], axis=1)
    latest = FRAMES // 4 * 4
    points, scores = rng.normal(truth, 0.5)[latest], rng.uniform(0.8, 1, (120, 3))[latest]
    tracker = km.Tracker.for_points(2)
    rows = km.track_all(tracker, FRAMES.repeat(3) / 30, points.reshape(-1, 2), scores.ravel(), offline=offline)
    late = rows.t > 1
    assert set(rows.id) == {1, 2, 3} and tracker.t == 119 / 30
    assert abs(rows.position[late, 0] - 240 * rows.t[late]).max() < 3


def test_a_video_that_stays_paused_is_believed():
    rng, tracker = np.random.default_rng(0), km.Tracker.for_points(2)
    frames = [(rng.normal([[2.0 * k, 0], [2.0 * k, 200]], 0.5), rng.uniform(0.8, 1, 2)) for k in range(30)]
    for k in range(150):
        points, scores = frames[min(k, 29)]
        tracks = tracker.step(points, k / 30, scores)
        assert k not in range(5, 70) or tracks.detection.tolist() == [0, 1]
    np.testing.assert_allclose(np.sort(tracks.position, axis=0), np.sort(points, axis=0), atol=1)
