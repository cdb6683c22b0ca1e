"""Every example in the docs runs: a page's Python blocks and qdp commands, in order."""

import re
import shlex
from pathlib import Path

import pytest

import qdp
from qdp.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLE = re.compile(r"(?ms)^```python\n(.*?)^```|^qdp ((?:encode|synthesize) [^\n]*)")
EXAMPLES = {page: EXAMPLE.findall(page.read_text(encoding="utf-8")) for page in PAGES}


@pytest.mark.filterwarnings("error:.*runs this circuit as")
@pytest.mark.parametrize("page", [page for page in PAGES if EXAMPLES[page]], ids=lambda p: p.name)
@pytest.mark.slow
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for number, (block, command) in enumerate(EXAMPLES[page], start=1):
        if command:
            assert main(shlex.split(command)) == 0
        else:
            exec(compile(block, f"{page.name}, example {number}", "exec"), namespace)
    assert namespace.keys() > {"__name__", "__builtins__"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    """In the checkout. MkDocs checks the site, where the README's links are rewritten."""
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_has_every_public_name():
    listed = re.findall(r"(?m)^::: qdp\.(\w+)", (ROOT / "docs/api.md").read_text(encoding="utf-8"))
    assert set(qdp.__all__) <= set(listed)


def test_the_source_files_that_the_pages_name_exist():
    folders = [ROOT / name for name in ("qdp", "tests", "benchmark", "scripts")]
    paths = [f"/{path.relative_to(ROOT).as_posix()}" for f in folders for path in f.rglob("*.py")]
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    named = set(re.findall(r"`([\w/]+\.py)`", text)) - {"train.py"}  # The reader writes that one.
    assert len(named) > 50
    assert [name for name in named if not any(p.endswith(f"/{name}") for p in paths)] == []
