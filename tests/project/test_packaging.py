"""The package declares what it imports, and leaves nothing on disk. `.ci/run` checks the built files and installs."""

import ast
import re
import sys
import tomllib
from pathlib import Path

from specimens import run_script

ROOT = Path(__file__).resolve().parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]


def names(requirements):
    return {re.match(r"[\w-]+", requirement)[0].replace("-", "_") for requirement in requirements}


def imported():
    """The libraries that the source imports anywhere, other than Python's own, as `compression` is from 3.14."""
    modules = set()
    for path in (ROOT / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                modules.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module)
    return {module.partition(".")[0] for module in modules} - {"kalmanac", "compression", *sys.stdlib_module_names}


def test_each_dependency_is_imported_and_each_import_declared():
    required, used = names(PROJECT["dependencies"]), imported()
    extras = [names(group) for name, group in PROJECT["optional-dependencies"].items() if name not in ("test", "dev")]
    assert required <= used <= required.union(*extras)


def test_each_dependency_has_a_lower_bound():
    assert [each for each in PROJECT["dependencies"] if ">=" not in each] == []


def test_with_no_cache_the_command_writes_only_its_output(tmp_path, monkeypatch):
    monkeypatch.setenv("KALMANAC_CACHE", "off")
    source = """
import os, sys
sys.dont_write_bytecode = True

def watch(event, arguments):
    if event == "os.mkdir" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
        print("writes in", os.path.dirname(str(arguments[0])))

sys.addaudithook(watch)
from kalmanac.cli import main
main(["smooth", sys.argv[1], "-o", sys.argv[2]])
"""
    printed = run_script(source, ROOT / "examples" / "drive.csv", tmp_path / "smooth.csv")
    assert set(re.findall("writes in (.*)", printed)) == {str(tmp_path.resolve())}
    assert [path.name for path in tmp_path.iterdir()] == ["smooth.csv"]
