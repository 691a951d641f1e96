"""Run a page's code blocks. As a script, redraw the tutorial's pictures."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parent
BLOCK = re.compile(r"```python\n(.*?)```(?:\n\n!\[.*?\]\((.*?)\))?", re.DOTALL)


def run_page(page, folder):
    """Run the blocks in order, and save in `folder` the picture that follows each. Return those."""
    names, saved = {}, []
    for code, picture in BLOCK.findall(page.read_text(encoding="utf-8")):
        with plt.rc_context({"figure.figsize": (5.5, 3.6)}):
            exec(compile(code, page.name, "exec"), names)
        if picture:
            saved.append(folder / Path(picture).name)
            plt.savefig(saved[-1], dpi=80)
        plt.close("all")
    return saved


if __name__ == "__main__":
    run_page(DOCS / "tutorial.md", DOCS / "images")
