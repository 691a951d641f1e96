"""The manual as a site: sphinx-build -W -c docs . build/site

The source folder is the repository's root, so that links work as they do on a git host.
"""

import inspect
import re
import shutil
from pathlib import Path

from sklearn.base import BaseEstimator

import fastreg

REFERENCE = Path(__file__).parent / "reference"
MANUAL_ROW = re.compile(r"^\| \[(.+?)\]\((.+?)\.md\) \|", re.MULTILINE)

project = "fastreg"
release = fastreg.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "numpydoc"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "docs/reference/**"]
myst_heading_anchors = 3
html_theme = "furo"
html_title = project
html_show_copyright = False

default_role = "py:obj"  # Single backticks link a public name, and show anything else as code.
autodoc_typehints = "none"  # The docstrings give the types in a reader's words.
autosummary_generate = False
numpydoc_show_class_members = False


def public_names():
    """The public names, by section of the reference."""
    sections = {"Functions": [], "Estimators": [], "Records and warnings": []}
    for name in fastreg.__all__:
        value = getattr(fastreg, name)
        if not inspect.isclass(value):
            sections["Functions"].append(name)
        elif issubclass(value, BaseEstimator):
            sections["Estimators"].append(name)
        else:
            sections["Records and warnings"].append(name)
    sections["Pictures"] = [f"plot.{name}" for name in own_functions(fastreg.plot, "fastreg.plot")]
    return sections


def own_functions(owner, package):
    """The public functions or methods of `owner` that were written in `package`."""
    return [
        name
        for name, member in inspect.getmembers(owner, inspect.isroutine)
        if not name.startswith("_")
        and (getattr(member, "__module__", None) or "").startswith(package)
        and name != "get_metadata_routing"  # Only scikit-learn calls it.
    ]


def heading(title):
    return f"{title}\n{'=' * len(title)}\n\n.. currentmodule:: fastreg\n\n"


def reference_page(name):
    value = getattr(fastreg, name, None)
    if not inspect.isclass(value):
        return f"{heading(name)}.. autofunction:: fastreg.{name}\n"
    methods = "".join(f"   .. automethod:: {m}\n" for m in own_functions(value, "fastreg"))
    return f"{heading(name)}.. autoclass:: {name}\n\n{methods}"


def write_reference(app):
    """A folder for each section, since some file systems cannot tell Ridge from ridge."""
    shutil.rmtree(REFERENCE, ignore_errors=True)
    for number, (title, names) in enumerate(public_names().items(), 1):
        folder = REFERENCE / f"{number}-{title.split()[0].lower()}"
        folder.mkdir(parents=True)
        listed = "".join(f"   {name}\n" for name in names)
        table = f".. autosummary::\n   :signatures: none\n\n{listed}"
        index = f"{heading(title)}{table}\n.. toctree::\n   :hidden:\n\n{listed}"
        (folder / "index.rst").write_text(index, "utf-8")
        for name in names:
            (folder / f"{name}.rst").write_text(reference_page(name), "utf-8")


def escape_shapes(app, what, name, value, options, lines):
    """In a type such as "shape (n_features_in_,)", the last underscore would make a link."""
    for place, line in enumerate(lines):
        entry, colon, kind = line.partition(" : ")
        lines[place] = entry + colon + re.sub(r"(?<=\w)_(?=[,)])", r"\\_", kind)


def add_sidebar(app, page, source):
    """The sidebar lists the pages of the README's table, and then the reference."""
    if page == root_doc:
        pages = "\n".join(f"{title} <{path}>" for title, path in MANUAL_ROW.findall(source[0]))
        source[0] += (
            f"\n```{{toctree}}\n:hidden:\n:caption: Manual\n\n{pages}\n```\n"
            "\n```{toctree}\n:hidden:\n:caption: Reference\n:glob:\n\ndocs/reference/*/index\n```\n"
        )


def add_front_page(app, error):
    if error is None:
        shutil.copy(app.outdir / f"{root_doc}.html", app.outdir / "index.html")


def setup(app):
    app.connect("builder-inited", write_reference)
    app.connect("autodoc-process-docstring", escape_shapes, priority=100)  # Before numpydoc.
    app.connect("source-read", add_sidebar)
    app.connect("build-finished", add_front_page)
