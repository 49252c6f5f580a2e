"""Figures and their targets, as Markdown."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    what: str
    ratio: float
    limit: float
    is_ceiling: bool = False

    @property
    def is_met(self) -> bool:
        return self.ratio <= self.limit if self.is_ceiling else self.ratio >= self.limit

    def row(self) -> list[str]:
        bound = "at most" if self.is_ceiling else "at least"
        return [self.what, times(self.ratio), f"{bound} {self.limit:g}x", "yes" if self.is_met else "**no**"]


@dataclass(frozen=True)
class Section:
    # The first is the heading.
    rows: list[list[str]]
    targets: list[Target]
    chart: str | None = None

    def target_rows(self) -> list[list[str]]:
        return [["Figure", "Measured", "Target", "Met"], *(target.row() for target in self.targets)]


def table(rows: list[list[str]]) -> str:
    rule = ["---", *["---:"] * (len(rows[0]) - 1)]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in [rows[0], rule, *rows[1:]])


def times(ratio: float) -> str:
    return f"{ratio:.2f}x" if ratio < 10 else f"{ratio:.1f}x"


def amount(value: float) -> str:
    return f"{value:.2f}" if value < 10 else f"{value:.1f}" if value < 100 else f"{value:.0f}"


def against(reference: float, value: float) -> str:
    """A figure, and how many times smaller it is than the system loader's."""
    return f"{amount(value)} ({times(reference / value)})"
