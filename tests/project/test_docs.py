"""Every python block of the README and the docs runs, top to bottom per page, in an empty folder."""

import re
import runpy
import warnings
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).resolve().parents[2]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(page.read_text("utf-8"))
]


def script(page):
    """The page's code with its prose blanked, so that a traceback gives the page's own line numbers."""
    text, source = page.read_text("utf-8"), ""
    for block in BLOCK.finditer(text):
        source += "\n" * (text.count("\n", 0, block.start(1)) - source.count("\n")) + block[1]
    return source


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    path, folder = tmp_path / f"{page.stem}_md.py", tmp_path / "empty"
    path.write_text(script(page), "utf-8")
    folder.mkdir()
    monkeypatch.chdir(folder)
    matplotlib.use("agg")
    with matplotlib.rc_context(), warnings.catch_warnings():
        warnings.resetwarnings()
        warnings.simplefilter("error", RuntimeWarning)
        warnings.simplefilter("error", UserWarning)  # which also catches an example that falls off the compiled path
        try:
            runpy.run_path(str(path), run_name="__main__")
        finally:
            plt.close("all")
