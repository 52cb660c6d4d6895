"""The report in a terminal of any width."""

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from lttta.report.tables import Cell, Grid, Report

MAX_STREAMS = 4


def show(report: Report, details: bool) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    brief = len(report.streams) > MAX_STREAMS and not details
    for section in report.sections:
        if brief and section.stream:
            continue
        console.print(f"\n{section.title}", style="bold")
        if section.lead:
            console.print(section.lead)
        for grid in section.grids:
            console.print(f"\n{grid.title}", style="italic")
            for block in _fit(grid, console.width):
                console.print(_table(block))
        for note in section.notes:
            console.print(f"- {note}", soft_wrap=True)
    if brief:
        console.print("\nEach stream's tables: lttta report --details, or the files of --output.")


def _fit(grid: Grid, width: int) -> list[Grid]:
    """Blocks of columns that fit, with rows and columns swapped if that takes fewer lines."""
    layouts = [_blocks(grid, width)]
    if grid.labels == 1 and len(layouts[0]) > 2:
        names, *columns = zip(*grid.rows, strict=True)
        rows = [[Cell(name), *cells] for name, cells in zip(grid.header[1:], columns, strict=True)]
        layouts.append(_blocks(Grid(grid.title, ["", *map(str, names)], rows), width))
    return min(layouts, key=lambda blocks: sum(len(block.rows) + 4 for block in blocks))


def _blocks(grid: Grid, width: int) -> list[Grid]:
    columns = zip(grid.header, *grid.rows, strict=True)
    widths = [max(cell_len(str(cell)) for cell in column) + 1 for column in columns]
    # Long labels wrap instead of crowding the figures out.
    room = width - min(sum(widths[: grid.labels]), width * 2 // 3)
    blocks, start, used = [], 0, 0
    for i, needed in enumerate(widths[grid.labels :]):
        if used and used + needed > room:
            blocks.append(grid.columns(start, i))
            start, used = i, 0
        used += needed
    return [*blocks, grid.columns(start, len(widths))]


def _table(grid: Grid) -> Table:
    table = Table(box=box.SIMPLE_HEAD, padding=0, show_edge=False, caption=" ")
    for i, name in enumerate(grid.header):
        figure = i >= grid.labels
        table.add_column(
            Text(name), justify="right" if figure else "left", no_wrap=figure, overflow="fold"
        )
    for row in grid.rows:
        table.add_row(*(Text(str(cell), style="bold" if cell.best else "") for cell in row))
    return table
