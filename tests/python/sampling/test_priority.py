"""One priority sample from NumPy, torch, reservoirs, Dask and the command."""

import io
import os
import pickle
import signal
import subprocess

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import ksubset
import ksubset.dask
import ksubset.torch as kt
from distributed import Client, LocalCluster
from tables import population, priority_sample

TABLE = population()
W, IDS = TABLE["size"].to_numpy(), TABLE["id"].to_numpy()


def assert_same(drawn, index, probability):
    assert_array_equal(drawn[0], index)
    assert_allclose(drawn[1], probability, rtol=1e-14)


@pytest.mark.parametrize("k", [1, 40, 2500])
@pytest.mark.parametrize("seed", [0, 2**64 - 5])
def test_it_is_the_definition(k, seed, device):
    expected = priority_sample(W, range(len(W)), k, seed)
    assert_same(ksubset.sample(W, k, design="priority", seed=seed), *expected)
    assert_same(
        [
            x.cpu()
            for x in kt.sample(torch.tensor(W, device=device), k, design="priority", seed=seed)
        ],
        *expected,
    )
    assert_same(ksubset.Reservoir(k, seed).update(W[:1001]).update(W[1001:]).sample(), *expected)
    expected = priority_sample(W, IDS, k, seed)
    assert_same(ksubset.sample(W, k, design="priority", ids=IDS, seed=seed), *expected)
    assert_same(
        kt.sample(torch.tensor(W), k, design="priority", ids=torch.tensor(IDS), seed=seed),
        *expected,
    )
    assert_same(ksubset.sample(W, k, design="priority", ids=IDS.astype(str), seed=seed), *expected)


@pytest.mark.parametrize("factor", [2.0**1015, 2.0**-1015])
def test_weights_of_any_range(factor):
    drawn = ksubset.Reservoir(40, 1).update(W * factor, IDS).sample()
    assert_same(drawn, *ksubset.Reservoir(40, 1).update(W, IDS).sample()[:2])


@pytest.mark.parametrize("parts", [1, 7, 100])
@pytest.mark.parametrize("ids", ["id", "name"])
def test_reservoirs_merge_in_any_order(parts, ids):
    random, whole = (
        np.random.default_rng(parts),
        ksubset.sample(W, 50, design="priority", ids=TABLE[ids], seed=3),
    )
    cuts = np.sort(random.choice([0, 1, 65, 700, 2999], parts - 1))
    pieces = (TABLE.iloc[rows] for rows in np.split(random.permutation(len(W)), cuts))
    held = [ksubset.Reservoir(50, 3).update(piece["size"], piece[ids]) for piece in pieces]
    while len(held) > 1:
        other = pickle.loads(pickle.dumps(held.pop(random.integers(len(held)))))
        held[random.integers(len(held))].merge(other)
    drawn, rows = held[0].sample(), TABLE.iloc[whole.index].set_index(ids)
    found = dict(zip(drawn.index if ids == "id" else drawn.labels, drawn.probability, strict=True))
    assert found == dict(zip(rows.index, whole.probability, strict=True))
    if ids == "name":
        expected = ksubset.estimate_mean(rows["y"].to_numpy(), whole)
        assert_allclose(ksubset.estimate_mean(rows["y"], drawn)[:2], expected[:2])


def test_values_in_another_order_than_the_ids_are_paired_or_refused():
    drawn = ksubset.Reservoir(50, 1).update(W, IDS).sample()
    rows = TABLE[TABLE["id"].isin(drawn.index)]
    expected = ksubset.horvitz_thompson(rows.sort_values("id")["y"].to_numpy(), drawn)
    assert ksubset.horvitz_thompson(rows.set_index("id")["y"], drawn) == expected
    with pytest.raises(ValueError, match="of the sample is not in values"):
        ksubset.horvitz_thompson(rows["y"], drawn)


def test_a_reservoir_is_small_and_keeps_a_short_stream_whole():
    reservoir = ksubset.Reservoir(5, 0).update([2, 0, 1])
    assert_same(reservoir.sample(), [0, 2], [1, 1])
    for start in range(3, 10**5, 1000):
        reservoir.update(W[:1000], [f"item {i}" for i in range(start, start + 1000)])
    assert len(pickle.dumps(reservoir)) < 800


def test_an_error_leaves_a_reservoir_as_it_was():
    reservoir = ksubset.Reservoir(5, 0).update(W)
    before = reservoir.sample()
    for call, message in [
        (lambda: reservoir.update([*[1e9] * 700, -1]), r"weights\[700\] is -1"),
        (lambda: reservoir.update([1e9], np.array([1.5])), r"ids\[0\] is 1.5"),
        (lambda: reservoir.update([1e9, 1], ["a", None]), r"ids\[1\] is missing"),
        (lambda: reservoir.update([1e9], [1, 2]), "ids has 2 rows"),
        (lambda: reservoir.merge(ksubset.Reservoir(5, 1)), "different seeds"),
        (lambda: reservoir.merge(ksubset.Reservoir(6, 0)), "k = 5, and the other 6"),
        (lambda: reservoir.merge(ksubset.Reservoir(5, 0).update([1])), "both took positions"),
        (lambda: reservoir.merge(ksubset.Reservoir(5, 0).update(W, range(3000))), "is repeated"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
        assert_same(reservoir.sample(), *before[:2])
    with pytest.raises(ValueError, match="the id 'b' is repeated"):
        ksubset.sample([9, 1e-9, 9, 1e-9], 1, design="priority", ids=list("abcb"))
    with pytest.raises(ValueError, match="only 1 of the 3 weights"):
        ksubset.sample([1, 0, 0], 2, design="priority", ids=[5, 6, 7])


JOBS = [
    {"k": 60},
    {"k": 60, "ids": "id"},
    {"k": 60, "ids": "name"},
    {"k": 70, "strata": "region"},
    {"k": 70, "strata": "region", "ids": "name"},
    {"counts": 3, "strata": "region", "ids": "id"},
]


def by_numpy(job, table=TABLE):
    options = {
        key: table[value] if key in ("ids", "strata") else value for key, value in job.items()
    }
    drawn = ksubset.sample(table["size"], design="priority", seed=7, **options)
    return dict(zip(table["name"].iloc[drawn.index], drawn.probability, strict=True))


def chances(rows):
    return dict(zip(rows["name"], rows["probability"], strict=True))


@pytest.mark.parametrize("job", JOBS, ids=str)
def test_the_command_draws_it_from_a_pipe(job):
    table = TABLE.sample(frac=1, random_state=0) if "ids" in job else TABLE
    flags = {"k": "-k", "ids": "--id-column", "strata": "--strata", "counts": "--counts"}
    options = [word for key, value in job.items() for word in (flags[key], str(value))]
    command = ["ksubset", "sample", "-", "--column", "size", "--design", "priority", "--seed", "7"]
    output = subprocess.check_output([*command, *options], input=table.to_csv(index=False).encode())
    assert chances(pd.read_csv(io.BytesIO(output))) == by_numpy(job)


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        LocalCluster(
            2, processes=True, scheduler_kwargs={"dashboard": False}, **options
        ) as cluster,
        Client(cluster) as own,
    ):
        yield own


def parquet(folder, table, parts):
    """Some of the files are empty."""
    cuts = np.sort(
        np.random.default_rng(parts).choice([0, 1, *range(0, len(table), 100)], parts - 1)
    )
    for number, rows in enumerate(np.split(np.arange(len(table)), cuts)):
        table.iloc[rows].to_parquet(folder / f"part.{number}.parquet", index=False)
    return dd.read_parquet(folder)


@pytest.mark.parametrize("parts", [1, 7, 100])
def test_dask_draws_it_at_any_partitioning(parts, client, tmp_path):
    frame = parquet(tmp_path, TABLE, parts)
    for job in JOBS if parts < 100 else JOBS[::4]:
        drawn = ksubset.dask.sample(frame, weights="size", seed=7, **job)
        assert chances(drawn) == by_numpy(job)
        whole = TABLE.set_index("name").loc[drawn["name"]].reset_index()[TABLE.columns]
        assert drawn[TABLE.columns].to_dict("list") == whole.to_dict("list")
    assert_allclose(drawn["scale"] * drawn["probability"], 1)
    assert ksubset.horvitz_thompson(drawn["y"], drawn).total == pytest.approx(
        drawn["y"] @ drawn["scale"]
    )


def test_dask_counts_positions_after_a_filter_and_a_projection(client, tmp_path):
    frame = parquet(tmp_path, TABLE.astype({"region": "category"}), 7)
    for own, table, job in [
        (frame[frame["y"] > 1], TABLE[TABLE["y"] > 1], JOBS[3]),
        (frame[["name", "size"]], TABLE, JOBS[0]),
    ]:
        assert chances(ksubset.dask.sample(own, weights="size", seed=7, **job)) == by_numpy(
            job, table
        )


def test_tied_strata_share_alike_in_any_order():
    table = TABLE.assign(size=np.tile(W[:250], 12), region=np.arange(3000) // 250)
    job = {"k": 65, "strata": "region", "ids": "id"}
    for seed in range(3):
        frame = dd.from_pandas(table.sample(frac=1, random_state=seed).reset_index(), 1 + 4 * seed)
        assert chances(ksubset.dask.sample(frame, weights="size", seed=7, **job)) == by_numpy(
            job, table
        )


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("size", np.nan, r"in partition 2, weights\[50\] is nan"),
        ("size", -2.0, r"in partition 2, weights\[50\] is -2"),
        ("region", None, r"in partition 2, strata\[50\] is missing"),
        ("name", None, r"in partition 2, ids\[50\] is missing"),
    ],
)
def test_dask_names_the_partition_and_the_row(column, value, message, client):
    table = TABLE.copy()
    table.loc[2050, column] = value
    with pytest.raises(ValueError, match=message):
        ksubset.dask.sample(
            dd.from_pandas(table, 3), 50, weights="size", ids="name", strata="region"
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "sizes"}, "weights is 'sizes', but must be one of"),
        ({"ids": "region"}, r"the id 'r\d+' is repeated"),
        ({"k": 3001}, "only 3000 of the 3000 weights"),
        ({"frame": dd.from_pandas(TABLE.assign(scale=1), 2)}, "column 'scale' already"),
    ],
)
def test_dask_refuses(options, message):
    with pytest.raises(ValueError, match=message):
        ksubset.dask.sample(
            **{"frame": dd.from_pandas(TABLE, 2), "k": 50, "weights": "size", **options}
        )


def test_a_worker_that_is_killed_changes_nothing(client, tmp_path):
    def die_once(rows, mark, partition_info=None):
        if partition_info["number"] == 11 and not os.path.exists(mark):
            open(mark, "w").close()
            os.kill(os.getpid(), signal.SIGKILL)
        return rows

    (tmp_path / "data").mkdir()
    frame = parquet(tmp_path / "data", TABLE, 20)
    frame = frame.map_partitions(die_once, str(tmp_path / "mark"), meta=frame.head(0))
    assert chances(ksubset.dask.sample(frame, weights="size", seed=7, **JOBS[1])) == by_numpy(
        JOBS[1]
    )
    assert (tmp_path / "mark").exists()
