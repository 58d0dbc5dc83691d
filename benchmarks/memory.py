"""Time and peak memory on large data, each in a new process. Linux only; writes 8 GB of files."""

import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import duration, header, row, seconds, simulate

import probreg


def megabytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1000


def measure(rows, columns, factors, path, absorbed=""):
    data, formula = simulate(100 if path else rows, columns, factors)
    formula += absorbed
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak of making the data
    before, start = megabytes("VmRSS"), time.perf_counter()
    assert probreg.fit(formula, path or data).bse.notna().all()
    elapsed, peak = time.perf_counter() - start, megabytes("VmHWM")
    return (
        elapsed if path else seconds(lambda: probreg.fit(formula, data).bse, repeats=3)[0],
        peak,
        peak - before,
    )


def run(work, *arguments):
    elapsed, peak, extra = json.loads(
        subprocess.check_output([sys.executable, __file__, json.dumps(arguments)])
    )
    row(work, duration(elapsed), f"{peak:,.0f} MB", f"{extra:,.0f} MB")


def write_parquet(folder, columns, factors=()):
    """Write 100,000,000 rows in 50 files, and give their pattern."""
    for part in range(50):
        data, _ = simulate(2 * 10**6, columns, factors, seed=part)
        data.to_parquet(f"{folder}/{part}.parquet", use_dictionary=False)
    return f"{folder}/*.parquet"


if __name__ == "__main__" and len(sys.argv) > 1:
    print(json.dumps(measure(*json.loads(sys.argv[1]))))
elif __name__ == "__main__":
    header("work", "time", "peak of the process", "of which the fit")
    run("1,000,000 × 20 in memory", 10**6, 20, [], None)
    run("10,000,000 × 20 in memory", 10**7, 20, [], None)
    run("1,000,000 × 5 and a factor of 2,000 levels", 10**6, 5, [2000], None)
    with tempfile.TemporaryDirectory() as folder:
        run("100,000,000 × 10 from 50 Parquet files", 10**8, 10, [], write_parquet(folder, 10))
        simulate(5 * 10**6, 10)[0].to_csv(f"{folder}/all.csv", index=False, float_format="%.8g")
        run("5,000,000 × 10 from a CSV file", 5 * 10**6, 10, [], f"{folder}/all.csv")
    with tempfile.TemporaryDirectory() as folder:
        work = "100,000,000 × 5 from 50 Parquet files, 1,000,000 absorbed text levels"
        run(work, 10**8, 5, [], write_parquet(folder, 5, [10**6]), " | f0")
