"""What pyproject.toml declares, against what the code imports."""

import ast
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
REQUIRED = list(map(Requirement, PROJECT["dependencies"]))
DASK = list(map(Requirement, PROJECT["optional-dependencies"]["dask"]))
DISTRIBUTIONS = {"sklearn": "scikit-learn"}  # where it is not the module's name


def imported_modules():
    for path in ROOT.glob("probreg/**/*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module


def test_every_import_is_declared():
    packages = {module.partition(".")[0] for module in imported_modules()}
    packages -= {"probreg", *sys.stdlib_module_names}
    imported = {DISTRIBUTIONS.get(name, name.replace("_", "-")) for name in packages}
    assert "xarray" in imported
    assert not imported - {requirement.name for requirement in REQUIRED + DASK}


def test_every_dependency_has_a_floor():
    for requirement in REQUIRED + DASK:
        assert ">=" in {bound.operator for bound in requirement.specifier}, requirement


@pytest.mark.parametrize(
    ("name", "version", "python", "platform", "machine", "is_taken"),
    [
        ("nutpie", "0.16.2", "3.13", "linux", "x86_64", False),  # its maxdepth sets mindepth
        ("nutpie", "0.16.3", "3.14", "linux", "x86_64", True),
        ("nutpie", "0.16.11", "3.15", "linux", "x86_64", False),  # no wheel
        ("numba", "0.62.1", "3.13", "darwin", "x86_64", True),
        ("numba", "0.65.0", "3.13", "darwin", "x86_64", False),  # no wheel
        ("numba", "0.65.0", "3.13", "darwin", "arm64", True),
        ("numba", "0.65.0", "3.13", "linux", "x86_64", True),
    ],
)
def test_markers(name, version, python, platform, machine, is_taken):
    system = {"python_version": python, "sys_platform": platform, "platform_machine": machine}
    allowed = [
        version in requirement.specifier
        for requirement in REQUIRED
        if requirement.name == name and requirement.marker.evaluate(system)
    ]
    assert (bool(allowed) and all(allowed)) == is_taken
