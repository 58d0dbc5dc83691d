"""What the examples in docstrings may take for granted."""

import doctest

import pytest

import probreg


@pytest.fixture(autouse=True)
def _examples(request, doctest_namespace):
    if isinstance(getattr(request.node, "dtest", None), doctest.DocTest):
        request.getfixturevalue("monkeypatch").chdir(request.config.rootpath)
        doctest_namespace.update(probreg=probreg, folder=request.getfixturevalue("tmp_path"))
        doctest_namespace["fit"] = probreg.fit("foodexp ~ income", "examples/data/engel.csv")
