"""A real cluster of two worker processes, on loopback."""

import json
import os
import socket
import time
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import kalmanac as km
from kalmanac.cli import main

distributed = pytest.importorskip("distributed")
dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")

Y = np.random.default_rng(0).normal(size=(16, 30)).cumsum(axis=1)


def build(noise=km.Positive(1.0)):
    return km.Model(km.Gaussian(0.0, std=2.0), km.RandomWalk(diffusion=0.3), lambda x: km.Gaussian(x, var=noise))


@pytest.fixture(scope="module")
def client():
    status = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}  # its status pages stay on loopback too
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": status}
    with distributed.Client(n_workers=2, threads_per_worker=1, set_as_default=False, **local) as client:
        yield client


def test_fit_equals_the_local_one(client):
    with dask.config.set(scheduler=client):
        found = km.fit(build, da.from_array(Y, (8, 30)))
    assert found.params == pytest.approx(km.fit(build, Y).params, rel=1e-4)


def test_files_are_spread_and_a_bad_one_stops_nothing(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, values in zip("ac", Y, strict=False):
        Path(f"{name}.csv").write_text("time,level\n" + "".join(f"{k},{x}\n" for k, x in enumerate(values)))
    Path("b.csv").write_text("time,level\n")
    run = lambda *more: CliRunner().invoke(main, ["smooth", "a.csv", "b.csv", "c.csv", "--json", *more])
    spread, local = run("-o", "far", "--cluster", client.scheduler.address), run("-o", "near")
    assert spread.exit_code == local.exit_code == 1
    outcomes = [json.loads(line) for line in spread.stdout.splitlines()]
    assert [(x["input"], x["error"] is None) for x in outcomes] == [("a.csv", True), ("b.csv", False), ("c.csv", True)]
    written = lambda folder: {path.name: path.read_text() for path in Path(folder).iterdir()}
    assert written("far") == written("near") and len(written("far")) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--cluster", "tcp://127.0.0.1:0"], "standard input or output"), (["-o", "b.csv", "--cluster", ""], "address")],
)
def test_what_a_cluster_cannot_do_is_refused_before_connecting(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.csv").write_text("time,level\n")
    done = CliRunner().invoke(main, ["smooth", "a.csv", *arguments])
    assert done.exit_code == 1 and message in done.stderr


def test_a_scheduler_that_does_not_answer_is_one_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.csv").write_text("time,level\n")
    with socket.socket() as deaf, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        done = CliRunner().invoke(main, ["smooth", "a.csv", "-o", "b.csv", "--cluster", address])
    assert done.exit_code == 1 and "no Dask scheduler answers" in done.stderr


def test_a_worker_that_dies_midway_loses_nothing(client, tmp_path):
    def dying_once(block, block_id=None):
        if block_id[0] == 5 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            time.sleep(0.2)  # so that it dies holding finished chunks, with others under way
            os._exit(1)
        return block

    y = da.from_array(Y, (2, 30)).map_blocks(dying_once, meta=Y[:0])
    path, local = (km.smooth(build(1.0), each, method=km.Ensemble(20, rng=3)) for each in (y, Y))
    mean, std = client.compute([path.mean, path.std], sync=True)
    assert (tmp_path / "died").exists()
    assert_allclose(mean, local.mean)
    assert_allclose(std, local.std)
