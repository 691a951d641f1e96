"""Draw the sweep's table as docs/images/sweep.png: python -m benchmarks.draw_sweep"""

import re
from collections import defaultdict
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

DOCS = Path(__file__).parents[1] / "docs"
# The call, our milliseconds, and the ratio to the fastest peer, which comes first.
ROW = re.compile(r"^\| sweep: (\S+).*? \| (\S+) \| [^|]*?([\d.e+]+)×", re.MULTILINE)


def main():
    cells = defaultdict(list)
    for call, milliseconds, ratio in ROW.findall((DOCS / "sweep.md").read_text("utf-8")):
        cells[call].append((float(ratio), float(milliseconds)))
    calls = sorted(cells, key=lambda call: min(cells[call]), reverse=True)
    figure, axes = plt.subplots(figsize=(8, 1.2 + 0.25 * len(calls)), layout="constrained")
    points = np.array([(row, *cell) for row, call in enumerate(calls) for cell in cells[call]])
    brief = points[:, 2] < 1
    for chosen, label, face in ((~brief, "1 ms or more", "C0"), (brief, "under 1 ms", "none")):
        axes.scatter(*points[chosen, 1::-1].T, s=22, facecolors=face, edgecolors="C0", label=label)
    for ratio, style in ((1, "-"), (2, ":")):
        axes.axvline(ratio, color="0.4", linestyle=style, linewidth=1)
    axes.set(xscale="log", xlabel="The fastest peer's time over ours, for each cell of the sweep")
    axes.set_xticks(ticks := [0.3, 1, 2, 5, 10, 30, 100], [f"{tick}×" for tick in ticks])
    axes.set_yticks(range(len(calls)), calls)
    axes.grid(axis="y", color="0.92")
    axes.set_axisbelow(True)
    figure.legend(title="Our call takes", loc="outside upper right", ncols=2)
    figure.savefig(DOCS / "images" / "sweep.png", dpi=90)


if __name__ == "__main__":
    main()
