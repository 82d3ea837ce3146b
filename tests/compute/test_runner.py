"""Dask-backed draws give the results and the errors of those in memory."""

import threading

import dask
import distributed
import numpy as np
import pytest
import xarray as xr

import bayes_decisions as bd
from bayes_decisions.compute.threads import count_threads
from tests.decision.examples import LOSS, STATES, assert_same, over_cases, probabilities

P = probabilities(cases=11, draws=60)
PRICE = xr.DataArray([1.0, 2.0, 5.0], coords={"price": [1, 2, 5]})
CHUNKS = [{"obs": 4}, {"chain": 1, "draw": 25}, {"obs": (1, 9, 1), "draw": 31, "state": 2}]


def never(*args, **options):
    raise AssertionError("computed too early")


def lazily(*args, **options):
    with dask.config.set(scheduler=never):
        d = bd.decide(*args, **options)
        assert d.risk.chunks is not None
        assert "compute()" in repr(d)
        d.to_dataset(), d.loss_draws(), d.chosen_draws()
    return d


@pytest.mark.parametrize("chunks", CHUNKS)
@pytest.mark.parametrize(
    "options",
    [
        {"reject": bd.Reject(cost=over_cases(np.linspace(1, 3, 11), P), threshold=0.5)},
        {"reject": bd.Reject(cost=1, max_share=0.3), "log_weights": P[..., 0, 0].drop_vars(["obs", "state"])},
        {"criterion": bd.CVaR(0.8), "ci_kind": "hdi"},
    ],
)
def test_results_do_not_depend_on_the_chunks(chunks, options):
    loss = LOSS.values * PRICE
    lazy = lazily(P.chunk(chunks), loss, sweep_dims="price", **options)
    eager = bd.decide(P, loss, sweep_dims="price", **options)
    assert_same(lazy.compute(), eager)
    xr.testing.assert_allclose(lazy.chosen_draws().compute(), eager.chosen_draws())


@pytest.mark.parametrize("closed_over", [False, True])
def test_a_loss_function(closed_over):
    y, size = P.sel(state="low"), over_cases(np.arange(11.0), P)

    def loss(y, action, size=size):
        return PRICE * size * (y - action) ** 2

    options = {"actions": [0.2, 0.6], "sweep_dims": "price", "loss_args": None if closed_over else {"size": size}}
    assert_same(lazily(y.chunk(obs=4), loss, **options).compute(), bd.decide(y, loss, **options))


def test_no_case_dim_and_drawn_labels():
    codes = P.isel(obs=0).argmax("state")
    assert_same(lazily(codes.chunk(draw=25), LOSS, states=STATES).compute(), bd.decide(codes, LOSS, states=STATES))


def test_large_chunks_over_draws_are_cut_along_the_cases():
    with dask.config.set({"array.chunk-size": "10kB"}):
        d = lazily(P.chunk(draw=10), LOSS)
    assert max(d.risk.chunks[0]) * 120 * 3 * 8 <= 10_000
    assert_same(d.compute(), bd.decide(P, LOSS))


@pytest.mark.parametrize(("reject", "reads"), [(bd.Reject(cost=1), 1), (bd.Reject(cost=1, max_count=2), 2)])
def test_the_draws_are_read_once_or_twice_under_a_capacity(reject, reads):
    seen, lock = [], threading.Lock()

    def read(block):
        with lock:
            seen.append(block.shape)
        return block

    chunked = P.chunk(obs=4)
    counted = chunked.copy(data=chunked.data.map_blocks(read, meta=chunked.data._meta))
    bd.decide(counted, LOSS, reject=reject).compute()
    assert len(seen) == 3 * reads


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize("value", [np.nan, -0.5, 0.99])
def test_bad_values_raise_the_same_error_at_compute_time(value, labelled):
    bad = P.copy() if labelled else P.copy().drop_vars("obs")
    bad[1, 40, 9, 2] = value
    with pytest.raises(bd.InputError) as eager:
        bd.decide(bad, LOSS)
    d = lazily(bad.chunk(obs=4, draw=25), LOSS)
    with pytest.raises(bd.InputError) as lazy:
        d.compute()
    assert str(lazy.value) == str(eager.value)


def test_warnings_come_at_compute_time():
    losses = xr.DataArray([[[0.0, 1]] * 20, [[1.5, 0]] * 20], dims=["chain", "draw", "action"])
    d = lazily(loss=losses.chunk(chain=1))
    with pytest.warns(bd.DecisionWarning, match="chains disagree"):
        d.compute()


def test_threads_respect_the_limit(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert count_threads() == 1


def test_a_cluster_that_loses_a_worker(tmp_path):
    marker = tmp_path / "killed"

    def read(block, block_id=None):
        import os

        if block_id[2] == 3 and not marker.exists():
            marker.touch()
            os._exit(1)
        return block

    chunked = P.chunk(obs=2)
    fragile = chunked.copy(data=chunked.data.map_blocks(read, meta=chunked.data._meta))
    reject = bd.Reject(cost=1, max_share=0.3)
    cluster = distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )
    with cluster, distributed.Client(cluster):
        found = bd.decide(fragile, LOSS, reject=reject).compute()
    assert marker.exists()
    assert_same(found, bd.decide(P, LOSS, reject=reject))
