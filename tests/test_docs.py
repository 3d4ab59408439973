"""The examples in the docs run, and the docs know every parameter."""

import re
import runpy
from pathlib import Path

import pytest
import rboost

ROOT = Path(__file__).parent.parent
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if "```python" in page.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)), {})


def test_the_demo_reports(capsys):
    runpy.run_path(str(ROOT / "examples/demo.py"))
    assert "accuracy" in capsys.readouterr().out


def test_every_parameter_is_documented(make):
    text = (ROOT / "docs/parameters.md").read_text()
    assert [name for name in make().get_params() if f"`{name}`" not in text] == []
    assert make.func.__name__ in dir(rboost)
