"""A real cluster of two worker processes on loopback."""

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config

distributed = pytest.importorskip("distributed", reason="Dask is an optional extra")


@pytest.fixture(scope="module")
def client():
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        yield client


@pytest.mark.slow
def test_restarts_spread_through_joblib(client, quick, curve):
    with parallel_config("dask"), distributed.get_task_stream(client) as stream:
        spread = quick(restarts=3).fit(*curve)
    assert stream.data and spread.elbo_ == quick(restarts=3).fit(*curve).elbo_


@pytest.mark.slow
def test_partitions_match_memory_even_if_a_worker_ends(client, quick, monkeypatch):
    import dask.array as da
    import dask.dataframe as dd

    from nrd_pyro.fit.partitions import PartitionedRows

    rng = np.random.default_rng(0)
    x = rng.normal(size=(70_000, 2))
    y = np.tanh(2 * x[:, 0]) + rng.normal(0, 0.1, len(x))
    y[::1000] = np.nan

    def fit(x, y):
        return quick(hidden=2, prune=("inputs",), n_jobs=1).fit(x, y)

    memory, calls, original = fit(x, y), [], PartitionedRows.sum
    frame = dd.from_pandas(pd.DataFrame({"x0": x[:, 0], "x1": x[:, 1], "y": y}), npartitions=3)
    from_frame = fit(frame[["x0", "x1"]], frame["y"])

    def sum_and_lose_a_worker(rows, function):
        calls.append(function)
        if len(calls) == 3:
            client.restart_workers([next(iter(client.scheduler_info()["workers"]))])
        return original(rows, function)

    monkeypatch.setattr(PartitionedRows, "sum", sum_and_lose_a_worker)
    from_array = fit(da.from_array(x, chunks=(20_000, 1)), da.from_array(y, chunks=30_000))
    assert len(calls) > 3
    for model in (from_frame, from_array):
        assert model.structure_ == memory.structure_ and "69,930 rows" in model.summary()
        assert model.elbo_ == pytest.approx(memory.elbo_, abs=0.05)
        small = model.best_network().predict(x[:50])
        assert small == pytest.approx(memory.best_network().predict(x[:50]), abs=1e-4)
        assert model.predict(x[:50]) == pytest.approx(memory.predict(x[:50]), abs=0.01)


@pytest.mark.parametrize("how", ["merge", "set_index", "shuffle", "parquet"])
def test_x_keeps_its_own_y(how, quick, tmp_path):
    import dask.dataframe as dd

    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"k": rng.permutation(400), "a": rng.normal(size=400), "z": rng.normal(size=400)}
    )
    table["y"] = table.a + table.z + rng.normal(0, 0.05, 400)
    frame = dd.from_pandas(table, npartitions=5)
    if how == "parquet":
        frame.to_parquet(tmp_path)
    joined = {
        "merge": lambda: frame[["k", "a", "y"]].merge(
            dd.from_pandas(table[["k", "z"]], npartitions=3), on="k"
        ),
        "set_index": lambda: frame.set_index("k"),
        "shuffle": lambda: frame.shuffle("k"),
        "parquet": lambda: dd.read_parquet(tmp_path),
    }[how]()
    assert (
        quick(hidden=1).fit(joined[["a", "z"]], joined["y"]).score(table[["a", "z"]], table.y)
        > 0.99
    )


@pytest.mark.parametrize("persisted", [False, True])
def test_separate_x_and_y_pair_by_their_labels_or_are_refused(persisted, quick, tmp_path):
    import dask.dataframe as dd

    x = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 2)), columns=["a", "z"])
    y = (3 * x.a + 0.1 * x.z**2).rename("y")
    labelled = [dd.from_pandas(part, npartitions=3) for part in (x, y)]
    for name, part in zip("xy", labelled, strict=True):
        part.to_csv(tmp_path / f"{name}*.csv", index=False)
    from_files = [dd.read_csv(tmp_path / "x*.csv"), dd.read_csv(tmp_path / "y*.csv")["y"]]
    if persisted:
        labelled = [part.persist() for part in labelled]
        from_files = [part.persist() for part in from_files]
    assert quick(hidden=1).fit(*labelled).score(x, y) > 0.99
    with pytest.raises(ValueError, match="cannot be paired safely"):
        quick(hidden=1).fit(*from_files)


def test_the_chains_stream_every_partition(quick, monkeypatch):
    """The rows are sorted, so chains that saw only some partitions would miss the curve."""
    import dask.array as da

    from nrd_pyro.wide.sampling.compiled_engine import CompiledEngine

    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(-2, 2, (70_000, 1)), 0)
    y = np.sin(2 * x[:, 0]) + rng.normal(0, 0.1, len(x))
    seen = set()
    original = CompiledEngine.read

    def read(engine, x, y, weight):
        seen.update(zip(x[:, 0].tolist(), y[:, 0].tolist(), strict=True))
        assert len(x) < 20_000
        original(engine, x, y, weight)

    monkeypatch.setattr(CompiledEngine, "read", read)
    monkeypatch.setattr("nrd_pyro.fit.partitions._PAGE_ROWS", 20_000)
    model = quick(n_jobs=1).fit(da.from_array(x, chunks=10_000), da.from_array(y, chunks=10_000))
    assert len(seen) == len(x)
    assert np.abs(model.predict(x[::500]) - np.sin(2 * x[::500, 0])).max() < 0.03
