"""What the reports share: the console, the style of tables, and their cells."""

from rich import box
from rich.console import Console
from rich.table import Column, Table

from benchmarks.probes import Cost

# Rich would otherwise cut cells short to fit a narrow terminal or a pipe.
console = Console(markup=False, emoji=False, highlight=False, width=120)


def new_table(title: str, labels: list[str], figures: list[str]) -> Table:
    columns = (Column(header, justify="right") for header in figures)
    return Table(*labels, *columns, title=f"\n{title}", title_justify="left", box=box.HORIZONTALS)


def cell(value: float | None, template: str) -> str:
    return "" if value is None else template.format(value)


def cost_cells(cost: Cost) -> tuple[str, str]:
    return duration(cost.seconds), f"{cost.peak_bytes / 1e6:.0f} MB"


def duration(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.1f} us"
    return f"{seconds * 1e3:.2f} ms" if seconds < 1 else f"{seconds:.2f} s"
