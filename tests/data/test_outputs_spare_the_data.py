"""Nothing that is written takes the place of data, and a failed write says why."""

import io
import subprocess
import sys
from pathlib import Path

import pytest

import probreg
from probreg import ProbregError

RESULTS = {
    "fit": lambda data: probreg.fit("y ~ x", data),
    "multi": lambda data: probreg.fit("y + v ~ x", data),
    "posterior": lambda data: probreg.fit("y ~ x", data).bayes(sampler="exact", draws=10, seed=1),
    "penalised": lambda data: probreg.ridge("y ~ x", data, penalty=1),
    "descent": lambda data: probreg.gradient_descent("y ~ x", data),
}


@pytest.fixture
def parts(sample, tmp_path, monkeypatch):
    """Give the data as two files whose names do not show that they hold data."""
    monkeypatch.chdir(tmp_path)
    Path("parts").mkdir()
    sample[:60].to_csv("parts/a.txt", index=False)
    sample[60:].to_csv("parts/b.txt", index=False)
    Path("link").symlink_to("parts/b.txt")
    Path("twin").hardlink_to("parts/b.txt")
    before = Path("parts/b.txt").read_bytes()
    yield "parts/*.txt"
    assert Path("parts/b.txt").read_bytes() == before


@pytest.mark.parametrize("kind", RESULTS)
@pytest.mark.parametrize("target", ["parts/b.txt", "parts/../parts/b.txt", "link", "twin"])
def test_a_result_is_not_written_over_its_data(parts, kind, target):
    result = RESULTS[kind](parts)
    for member in {"save", "report"}.intersection(dir(result)):
        with pytest.raises(ProbregError, match="overwrite an input"):
            getattr(result, member)(target)


@pytest.mark.parametrize("name", ["in.csv", "IN.CSV"])
def test_nor_over_a_data_file_that_it_never_saw(sample, tmp_path, name):
    sample.to_csv(path := tmp_path / name)
    with pytest.raises(ProbregError, match="overwrite a data file"):
        probreg.fit("y ~ x", sample).save(path)


@pytest.mark.parametrize("data", ["parts/*.txt", "link"])
def test_predictions_are_not_written_over_their_input(parts, run, data):
    probreg.fit("y ~ x", parts).save("model.json")
    status, _, errors = run("predict", "model.json", data, "-o", "parts/b.txt")
    assert status == 2
    assert "overwrite an input" in errors


def test_predictions_are_not_written_into_a_folders_file(sample, run):
    Path("folder").mkdir()
    sample.to_csv("folder/a.csv", index=False)
    probreg.fit("y ~ x", "folder").save("model.json")
    assert "overwrite an input" in run("predict", "model.json", "folder", "-o", "folder/a.csv")[2]


def test_a_file_object_is_not_a_path(sample):
    fit = probreg.fit("y ~ x", sample)
    for function in (fit.save, fit.report, probreg.load):
        with pytest.raises(ProbregError, match=r"by its path.*StringIO"):
            function(io.StringIO())


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_is_named(sample, root, tmp_path):
    fit = probreg.fit("y ~ x", sample)
    with pytest.raises(ProbregError, match=r"No space left.*Free some"):
        fit.save("/dev/full")
    fit.save(tmp_path / "model.json")
    for command in (["fit", "y ~ x"], ["predict", tmp_path / "model.json"]):
        with Path("/dev/full").open("w") as full:
            done = subprocess.run(
                [sys.executable, "-m", "probreg", *command, root / "tests/data/sample.csv"],
                stdout=full,
                stderr=subprocess.PIPE,
                text=True,
            )
        assert done.returncode == 2
        assert done.stderr.count("\n") == 1
        assert "No space left" in done.stderr


def test_a_reports_path_is_not_blamed_for_other_failures(sample, tmp_path, monkeypatch):
    def fail(*_, **__):
        raise PermissionError(13, "Permission denied", "elsewhere")

    monkeypatch.setattr("matplotlib.figure.Figure.savefig", fail)
    with pytest.raises(PermissionError, match="elsewhere"):
        probreg.fit("y ~ x", sample).report(tmp_path / "report.html", bayes=False)
    assert not list(tmp_path.iterdir())
