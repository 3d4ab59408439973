"""The examples in the docs run, and the docs know every parameter."""

import re
import runpy
import tomllib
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
def test_examples_run(page, tmp_path, monkeypatch, figures):
    monkeypatch.chdir(tmp_path)
    exec(
        "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)),
        {"__name__": "__main__"},
    )


#: Each example, and something that it prints.
EXAMPLES = {
    "demo": "accuracy",
    "textbook": "0.181818  0.752039           0",
    "from_sklearn": "same tree weights: True",
    "frame_to_service": "bmi = ",
    "mislabelled_rows": r"1[2-5] of the 15",
    "plots": r"\A\Z",
}


@pytest.mark.parametrize(
    "script", sorted(ROOT.glob("examples/*.py")), ids=lambda script: script.stem
)
def test_scripts_run(script, capsys, tmp_path, monkeypatch, figures):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(script))
    assert re.search(EXAMPLES[script.stem], capsys.readouterr().out)


def test_the_oldest_build_tools_are_the_same_everywhere():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    assert project["dependency-groups"]["build"] == project["build-system"]["requires"]
    rust = tomllib.loads((ROOT / "Cargo.toml").read_text())["package"]["rust-version"]
    for page in ("README.md", "docs/releases.md"):
        assert f"Rust {rust} or" in (ROOT / page).read_text()


def test_every_parameter_is_documented(make):
    text = (ROOT / "docs/parameters.md").read_text()
    assert [name for name in make().get_params() if f"`{name}`" not in text] == []
    assert make.func.__name__ in dir(rboost)


def test_every_public_name_is_in_the_reference(make):
    text = (ROOT / "docs/api.md").read_text()
    own = [
        kind
        for kind in (*make.func.__mro__, rboost.GradientBoostingSurvival, rboost.Model)
        if kind.__module__.startswith("rboost")
    ]
    names = {
        name
        for kind in own
        for name in vars(kind)
        if name[0] != "_" and not name.endswith("_request")
    }
    names = (names - make().get_params().keys()) | {
        *rboost.__all__,
        *rboost.plot.__all__,
        *rboost.dask.__all__,
    }
    assert sorted(name for name in names if not re.search(rf"[`.]{name}\b", text)) == []
