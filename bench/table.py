"""Figures of several drivers side by side. Less is better, and the first driver is the subject."""

import math
import statistics
from dataclasses import dataclass, field


@dataclass
class Table:
    title: str
    drivers: list[str]
    # By row, then by driver: the best of the rounds.
    figures: dict[str, dict[str, float]] = field(default_factory=dict)
    # By row and driver.
    failures: dict[tuple[str, str], str] = field(default_factory=dict)

    def record(self, row: str, driver: str, value: float) -> None:
        cells = self.figures.setdefault(row, {})
        if (row, driver) not in self.failures:
            cells[driver] = min(value, cells.get(driver, math.inf))

    def fail(self, row: str, driver: str, reason: str) -> None:
        self.figures.setdefault(row, {}).pop(driver, None)
        self.failures[row, driver] = reason

    def subject_failed(self) -> bool:
        return any(driver == self.drivers[0] for _, driver in self.failures)

    def ratios(self) -> dict[str, float]:
        """The best peer's figure over the subject's, where both have one."""
        subject, *peers = self.drivers
        return {
            row: min(cells[peer] for peer in peers if peer in cells) / cells[subject]
            for row, cells in self.figures.items()
            if subject in cells and len(cells) > 1
        }

    def summary(self) -> str:
        ratios = self.ratios()
        if not ratios:
            return "Nothing was compared."
        mean, worst = (
            statistics.geometric_mean(ratios.values()),
            min(ratios, key=ratios.__getitem__),
        )
        return (
            f"Geometric mean {mean:.2f}x over {len(ratios)}; lowest {ratios[worst]:.2f}x ({worst})."
        )

    def markdown(self) -> str:
        def line(first: str, cells: list[str]) -> str:
            return f"| {first:36} |" + "".join(f" {cell:>10} |" for cell in cells)

        ratios, columns = self.ratios(), [*self.drivers, "ratio"]
        lines = [line(self.title, columns), line("-" * 36, ["-" * 9 + ":"] * len(columns))]
        for row, cells in self.figures.items():
            figures = [
                significant(cells[name]) if name in cells else "fails" for name in self.drivers
            ]
            lines.append(line(row, [*figures, f"{ratios[row]:.2f}" if row in ratios else ""]))
        return "\n".join([*lines, "", self.summary(), *self.notes(), ""])

    def notes(self) -> list[str]:
        return [f"- {driver} fails {row}: {why}" for (row, driver), why in self.failures.items()]


def significant(value: float) -> str:
    """Three digits, without an exponent."""
    return f"{value:.{max(0, 2 - math.floor(math.log10(value)))}f}"
