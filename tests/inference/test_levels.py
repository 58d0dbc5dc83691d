"""Short, seeded runs of the lines of benchmarks/levels.py."""

import pytest
from level_grid import (
    BY_CLUSTER,
    BY_TIME,
    FEW,
    MANY,
    ROBUST,
    Clustered,
    Crossed,
    Independent,
    Line,
    Ordered,
    measure,
)

pytestmark = pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")
RUNS = 200
AUTO = {"variance": "auto"}


def name(line):
    return f"{line.default}; {line.design}; {line.errors}"


@pytest.mark.parametrize(
    "line",
    [
        Line(Independent(200, FEW), "normal", ROBUST),
        Line(Independent(50, MANY), "normal", AUTO),
        Line(Independent(30, FEW), "exponential", AUTO),
        Line(Independent(30, FEW), "t(5)", {"variance": "~ log(x)"}),
        Line(Independent(200, FEW), "normal", {"variance": "~ x"}),
        Line(Clustered(8, FEW), "normal", BY_CLUSTER),
        Line(Clustered(12, MANY), "t(5)", BY_CLUSTER),
        Line(Crossed(8, FEW), "normal", {"cluster": ["g", "h"]}),
        Line(Ordered(200, FEW), "normal", BY_TIME),
        Line(Ordered(200, FEW, units=5), "t(5)", BY_TIME),
    ],
    ids=name,
)
@pytest.mark.slow
def test_a_default_holds_its_level(line):
    assert line.verdict(measure(line, RUNS)) == "met"


@pytest.mark.parametrize(
    "line",
    [
        Line(Independent(50, MANY), "normal", AUTO | {"reml": False, "cov_type": "classical"}),
        Line(Clustered(8, FEW), "normal", BY_CLUSTER | {"cov_type": "cluster"}),
        Line(Ordered(200, MANY), "normal", BY_TIME | {"lags": 4}),
    ],
    ids=name,
)
@pytest.mark.slow
def test_so_few_runs_are_enough_to_catch_the_usual_recipes(line):
    assert line.verdict(measure(line, RUNS)) == "SHORT"


def test_estimated_weights_pay_for_themselves():
    design = Independent(200, FEW)
    weighted = measure(Line(design, "normal", AUTO), 50)
    unweighted = measure(Line(design, "normal", {"cov_type": "HC3"}), 50)
    assert weighted.width < 0.6 * unweighted.width
