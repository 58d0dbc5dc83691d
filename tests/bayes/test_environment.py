"""Ctrl-C, threads, unusable folders, and other libraries' settings and versions."""

import os
import re
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import Distribution
from importlib.util import find_spec
from types import SimpleNamespace

import matplotlib as mpl
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import ThreadpoolController, threadpool_limits

import probreg
from probreg.data import threads
from probreg.priors import Flat, Jeffreys
from probreg.process import ignoring

pytestmark = pytest.mark.xdist_group("pymc")

# The child signals itself at a given call, so nothing depends on timing.
SIGNALLING = """
import dataclasses, itertools, os, signal, sys
import probreg
from probreg.bayes.nuts import sampler as nuts

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts without it

def signalling(function):
    def counted(*args):
        if next(calls) == signal_at:
            os.kill(os.getpid(), signal.SIGINT)
        return function(*args)
    return counted

def compile_signalling(*args, compile=nuts._compile):
    compiled = compile(*args)
    return dataclasses.replace(compiled, function=signalling(compiled.function))

def outcome(at, **options):
    global calls, signal_at
    calls, signal_at = itertools.count(), at
    try:
        probreg.fit("foodexp ~ income", "engel.csv").bayes(seed=1, **options)
    except KeyboardInterrupt:
        return "interrupted"

nuts._compile = compile_signalling
"""
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and folders")
needs_nutpie = pytest.mark.skipif(not find_spec("nutpie"), reason="needs nutpie")


@pytest.fixture
def child(engel, root, tmp_path):
    """Give a function that runs a script beside engel.csv."""
    engel.to_csv(tmp_path / "engel.csv", index=False)

    def run(script, **variables):
        environment = os.environ | {"PYTHONPATH": str(root)} | variables
        command = [sys.executable, "-c", script]
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
        )

    return run


@posix_only
@needs_nutpie
@pytest.mark.slow
def test_ctrl_c_in_warm_up_and_in_the_last_chain(child):
    script = """
calls, signal_at = itertools.count(), None
probreg.fit("foodexp ~ income", "engel.csv").bayes(seed=1)
total = next(calls)
print(outcome(50), outcome(int(0.9 * total)))

sys.modules["nutpie"] = None
nuts.pm.NUTS.astep = signalling(nuts.pm.NUTS.astep)
print(outcome(50, chains=2), outcome(nuts.PYMC_TUNE + 500, chains=2))
print(signal.getsignal(signal.SIGINT) is signal.default_int_handler)
"""
    done = child(SIGNALLING + script)
    assert done.stdout.split() == [*["interrupted"] * 4, "True"], done.stderr


@posix_only
@needs_nutpie
@pytest.mark.slow
def test_ctrl_c_in_the_report_command_leaves_nothing(child, tmp_path):
    script = """
from probreg.cli import main
calls, signal_at = itertools.count(), 5_000
sys.argv = ["probreg", "report", "foodexp ~ income", "engel.csv", "-o", "report.html"]
main()
"""
    done = child(SIGNALLING + script)
    assert done.returncode == 130, done.stderr
    assert "Traceback" not in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["engel.csv"]


@posix_only
@pytest.mark.slow
def test_no_home_folder(child, tmp_path):
    script = """
from numba.core.caching import InTreeCacheLocator
InTreeCacheLocator.from_function = lambda *args: None  # as if the packages were read-only too

import probreg
descent = probreg.gradient_descent("foodexp ~ income", "engel.csv", batch_size=16)
print(round(descent.params["income"], 3))
probreg.fit("foodexp ~ income", "engel.csv").report("report.html", seed=1)
"""
    nowhere = str(tmp_path / "engel.csv" / "home")  # under a file, so not even root can make it
    folders = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME"), nowhere)
    done = child(script, **folders, PYTENSOR_FLAGS="", NUMBA_CACHE_DIR="", MPLCONFIGDIR="")
    assert (done.returncode, done.stdout) == (0, "0.485\n"), done.stderr
    assert "Converged: R-hat" in (tmp_path / "report.html").read_text(encoding="utf-8")


@needs_nutpie
@pytest.mark.parametrize("internal", ["from_pyfunc", "rewrite_pregrad", "jit_fn"])
@pytest.mark.filterwarnings("ignore:NOT CONVERGED")
def test_without_an_internal_pymc_samples_the_same_posterior(line, monkeypatch, internal):
    from probreg.bayes.nuts import sampler as nuts

    monkeypatch.setattr(nuts, "_compiled", {})
    if internal == "from_pyfunc":
        monkeypatch.delattr("nutpie.compiled_pyfunc.from_pyfunc")
    elif internal == "rewrite_pregrad":
        monkeypatch.delattr("pymc.pytensorf.rewrite_pregrad")
    else:
        changed = SimpleNamespace(**vars(nuts.pytensor))
        changed.function = lambda *args, **options: SimpleNamespace(vm=None)
        monkeypatch.setattr(nuts, "pytensor", changed)
    fit = probreg.fit("y ~ t", line)
    posterior = fit.bayes(priors=Flat(), sigma_prior=Jeffreys(), chains=1, draws=2000, seed=1)
    table = posterior.table()[:-1]
    assert (abs(table["estimate"] - fit.params) < 0.1 * fit.bse).all()
    assert_allclose(table["std_error"], fit.bse * np.sqrt(58 / 56), rtol=0.1)  # the sd of t(58)
    assert set(posterior.idata.sample_stats) == {"diverging", "energy", "depth", "step_size"}


@pytest.mark.slow
def test_a_report_without_nutpie(line, monkeypatch, tmp_path, caplog):
    installed = Distribution.discover

    def discover(**query):
        return (found for found in installed(**query) if found.name != "nutpie")

    monkeypatch.setattr(Distribution, "discover", discover)
    monkeypatch.setitem(sys.modules, "nutpie", None)
    probreg.fit("y ~ t", line).report(tmp_path / "report.html", seed=1)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Converged: R-hat" in page
    assert "NUTS" not in caplog.text
    assert ", pymc " in page and "nutpie" not in re.sub('src="[^"]*"', "", page)


@pytest.mark.filterwarnings("ignore:PyTensor could not link")
def test_inside_the_users_model_in_single_precision(line, monkeypatch, tmp_path):
    from probreg.bayes.nuts.sampler import pm, pytensor

    fit = probreg.fit("y ~ t", line)
    usual = fit.bayes(seed=1).table()
    plain = fit.pymc_model()
    point = plain.initial_point()
    density = plain.compile_logp(mode="FAST_COMPILE")(point)
    monkeypatch.setattr("probreg.bayes.nuts.sampler._compiled", {})
    with pytensor.config.change_flags(floatX="float32"), pm.Model("theirs") as theirs:
        pm.Normal("sigma")
        posterior = fit.bayes(seed=1)
        assert_array_equal(posterior.table(), usual)
        assert [variable.name for variable in posterior.model.free_RVs] == ["free"]
        plain = fit.pymc_model()
        assert {variable.name for variable in plain.free_RVs} == {"coef", "sigma"}
        assert_allclose(plain.compile_logp(mode="FAST_COMPILE")(point), density, rtol=1e-6)
        fit.report(tmp_path / "report.html", seed=1)
        assert pytensor.config.floatX == "float32"
        assert pm.modelcontext(None) is theirs
    assert list(theirs.named_vars) == ["theirs::sigma"]
    assert not theirs.coords


@pytest.mark.slow
def test_four_threads_give_the_serial_results_and_change_no_setting(engel, tmp_path):
    fit = probreg.fit("foodexp ~ income", engel)

    def work(name):
        picture = fit.plot("residuals")._repr_png_()
        draws = fit.bayes(seed=1).table().to_csv()
        fit.report(tmp_path / f"{name}.html", seed=1)
        return picture, draws, (tmp_path / f"{name}.html").read_bytes()

    serial = work("serial")
    style = mpl.rcParams.copy()
    filters = list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(work, range(4)))
    assert mpl.rcParams.copy() == style
    assert warnings.filters == filters
    assert [result == serial for result in results] == [True] * 4


def test_filters_that_overlap_leave_nothing_behind():
    filters = list(warnings.filters)
    first = ignoring("first")
    first.__enter__()
    with ignoring("second"):
        first.__exit__(None, None, None)
        assert len(warnings.filters) == len(filters) + 1
    assert warnings.filters == filters


@pytest.mark.filterwarnings("error")
def test_a_backslash_in_a_formula_gives_no_warning(line):
    fit = probreg.fit(r"y ~ I(g == 'a\d')", line.replace({"g": {"a": r"a\d"}}))
    assert_allclose(fit.params.sum(), line.y[line.g == "a"].mean())


def test_plots_and_reports_leave_the_fit_as_it_was(engel, tmp_path):
    fit = probreg.fit("foodexp ~ income", engel)
    fit.save(tmp_path / "before.json")
    fit.plot("weighting")
    fit.report(tmp_path / "report.html", bayes=False)
    fit.save(tmp_path / "after.json")
    assert (tmp_path / "after.json").read_text() == (tmp_path / "before.json").read_text()


@pytest.mark.parametrize(("limit", "expected"), [("", 6), ("2", 2)])
def test_a_blas_that_cannot_be_seen_still_gets_every_core(monkeypatch, limit, expected):
    monkeypatch.setattr(threads, "_blas", lambda: ThreadpoolController().select(user_api="none"))
    monkeypatch.setattr(os, "cpu_count", lambda: 6)
    monkeypatch.setenv("VECLIB_MAXIMUM_THREADS", limit)
    with threads.workers() as count:
        assert count == expected


def test_callers_that_overlap_split_their_rows_alike():
    together = threading.Barrier(2)

    def count(_):
        with threads.workers() as workers:
            together.wait()
            return workers

    with threadpool_limits(2), ThreadPoolExecutor(2) as pool:
        with threads.workers() as alone:
            pass
        assert list(pool.map(count, range(2))) == [alone, alone]
        assert threads._allowed_threads() == alone
