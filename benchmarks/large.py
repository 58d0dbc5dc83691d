"""Twenty million rows from Parquet files and on Dask, and the bytes that a fit on Dask moves.

Usage: large.py [files] [dask] [moved] [--folder FOLDER]. It writes 1.3 GB there, once.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import cloudpickle
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
from common import duration, header, row, seconds, simulate
from distributed import Client, LocalCluster, WorkerPlugin

import probreg

SLOPES = [f"x{j}" for j in range(4)]
PLAIN = "y ~ " + " + ".join(SLOPES)
PARTS, ROWS, LEVELS = 20, 1_000_000, 300_000


def write(folder):
    labels = pd.array([f"customer {level}" for level in range(LEVELS)], dtype="str")
    for part in range(PARTS):
        if not (path := folder / f"{part:02}.parquet").exists():
            codes = np.random.default_rng(part).integers(LEVELS, size=ROWS)
            data, _ = simulate(ROWS, len(SLOPES), seed=part)
            data.assign(number=codes, text=labels.take(codes)).to_parquet(path)


def fit(data, more="", **options):
    assert probreg.fit(PLAIN + more, data, **options).table().notna().all(axis=None)


WORKS = {
    "no groups": {},
    "robust errors": {"cov_type": "robust"},
    "300,000 absorbed numbers": {"more": " | number"},
    "300,000 absorbed texts": {"more": " | text"},
    "300,000 clusters": {"cluster": "number"},
    "300,000 clusters of text": {"cluster": "text"},
}


def race(data, peer, peer_name):
    header("work", "probreg", peer_name, "ratio of the times")
    for work, options in WORKS.items():
        mine, other = seconds(partial(fit, data, **options), partial(peer, work), repeats=3)
        row(work, duration(mine), duration(other), f"{mine / other:.1f}")


def files(folder):
    def by_polars(work):
        table = pl.scan_parquet(folder / "*.parquet")
        sums = pl.col(*SLOPES, "y").sum()
        by = "text" if "text" in work else "number" if "300" in work else None
        (table.group_by(by).agg(sums) if by else table.select(sums)).collect()

    race(folder, by_polars, "Polars' sums, by any groups")


def dask(folder):
    with LocalCluster(2, threads_per_worker=1, dashboard_address=None) as cluster, Client(cluster):
        frame = dd.read_parquet(folder)
        race(frame, lambda _: frame[[*SLOPES, "y"]].sum().compute(), "Dask's sum of the columns")


class Ledger(WorkerPlugin):
    """Notes the pickled size of each task that a worker is sent, and of each value that it gets."""

    name = "ledger"

    def setup(self, worker):
        self.worker = worker
        worker.ledger = []

    def transition(self, key, start, finish, **_):
        worker = self.worker
        if finish == "executing" and "Shared" not in str(key):
            worker.ledger.append(("task", len(cloudpickle.dumps(worker.state.tasks[key].run_spec))))
        elif finish == "memory" and not isinstance(value := worker.data[key], pd.DataFrame):
            kind = "shared" if "Shared" in str(key) else "result" * ("summarised" in str(key))
            worker.ledger.append((kind, len(cloudpickle.dumps(value))))


def partition(number, rows, levels, span):
    """Give rows whose levels are `span` neighbours, as in a table that is sorted by them."""
    data, _ = simulate(rows, len(SLOPES), seed=number)
    return data.assign(g=(number * span + np.arange(rows) % span) % levels)


def moved(_):
    header("partitions", "levels", "in each", "largest task", "largest result", "shared", "copies")
    with LocalCluster(4, threads_per_worker=1, dashboard_address=None) as cluster:
        client = Client(cluster)
        for parts, span in (16, 10_000), (64, 10_000), (16, 40_000):
            make = partial(partition, rows=200_000, levels=parts * span, span=span)
            frame = dd.from_map(make, range(parts)).persist()
            frame.g.max().compute()
            client.register_plugin(Ledger())
            fit(frame, " | g", cluster="g")
            ledgers = client.run(lambda dask_worker: dask_worker.ledger).values()
            notes = pd.DataFrame([note for ledger in ledgers for note in ledger])
            sizes = notes.groupby(0)[1]
            largest = (f"{sizes.max()[kind] / 1e6:.3g} MB" for kind in ("task", "result", "shared"))
            row(parts, f"{parts * span:,}", f"{span:,}", *largest, sizes.count()["shared"])
            client.unregister_worker_plugin("ledger")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=["files", "dask", "moved"])
    parser.add_argument("--folder", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.folder or Path(temporary)
        write(folder)
        for table in files, dask, moved:
            if table.__name__ in options.tables:
                table(folder)
