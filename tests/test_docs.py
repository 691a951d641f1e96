import re
import runpy

import pytest

import fastreg
from docs.pictures import DOCS, run_page
from tests.helpers import ROOT

PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(DOCS.glob("*.md")))
    if "```python" in page.read_text("utf-8")
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_blocks_run(page, tmp_path):
    for picture in run_page(page, tmp_path):
        assert (DOCS / "images" / picture.name).exists()


def test_the_tour_fits_every_estimator(capsys):
    tour = runpy.run_path(str(DOCS / "tour.py"), run_name="__main__")
    estimators = {name for name in fastreg.__all__ if hasattr(getattr(fastreg, name), "get_params")}
    assert {type(model).__name__ for model in tour["MODELS"].values()} == estimators
    scores = [float(line[30:39]) for line in capsys.readouterr().out.splitlines()[4:]]
    assert min(scores) > 0.35


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page.name for page in DOCS.glob("*.md") if f"(docs/{page.name}) |" not in readme] == []


def test_the_reference_names_everything_public():
    reference = (DOCS / "api.md").read_text("utf-8")
    assert [name for name in fastreg.__all__ if not re.search(f"`{name}[`(]", reference)] == []
