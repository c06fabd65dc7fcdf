"""Every public name is in the API reference, with an example that runs as printed."""

import doctest
import re
from pathlib import Path

import numpy as np
import pytest

import kalmanac as km


@pytest.mark.parametrize("name", km.__all__)
def test_the_examples_give_what_they_show(name):
    public, runner = getattr(km, name), doctest.DocTestRunner(verbose=False, optionflags=doctest.NORMALIZE_WHITESPACE)
    for test in doctest.DocTestFinder().find(public, name, globs={"km": km, "np": np}):
        runner.run(test)
    assert not runner.failures
    assert runner.tries or (isinstance(public, type) and issubclass(public, Exception)), "it has no example"


def test_the_reference_lists_every_public_name():
    page = (Path(__file__).resolve().parents[2] / "docs" / "reference.md").read_text("utf-8")
    assert sorted(re.findall(r"^::: kalmanac\.(\w+)$", page, re.MULTILINE)) == sorted(km.__all__)
