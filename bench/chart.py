"""Draws each kernel's speed against the faster peer."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure
from table import Table


def draw(tables: list[Table], path: Path) -> None:
    rows = max(len(table.ratios()) for table in tables)
    figure = Figure(figsize=(5 * len(tables), 1.2 + 0.22 * rows), layout="constrained")
    for table, axes in zip(tables, figure.subplots(1, len(tables), squeeze=False)[0], strict=True):
        ratios = dict(sorted(table.ratios().items(), key=lambda item: item[1]))
        colours = ["#2a6f97" if ratio >= 1 else "#c8553d" for ratio in ratios.values()]
        bars = axes.barh(
            list(ratios), [ratio - 1 for ratio in ratios.values()], left=1, color=colours
        )
        axes.bar_label(bars, [f"{ratio:.1f}x" for ratio in ratios.values()], padding=3, fontsize=8)
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}x")
        axes.set_xlim(min(0.7, min(ratios.values()) / 1.6), max(ratios.values()) * 1.8)
        axes.margins(y=0.01)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set_title(f"{table.title.split(':')[0]}\n{table.summary()}", fontsize=9)
        axes.tick_params(labelsize=8)
        axes.spines[["top", "right"]].set_visible(False)
    subject, *peers = tables[0].drivers
    figure.suptitle(f"Speed of {subject} against the fastest of {', '.join(peers)} on each kernel")
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "chart"}):
        figure.savefig(
            path, metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else {}
        )
