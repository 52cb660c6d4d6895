"""`lttta report`: the papers' tables, from runs' results files."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from lttta.errors import InputError
from lttta.report import terminal
from lttta.report.finding import load_runs
from lttta.report.tables import build_report


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="lttta report",
        description="Show one run against the frozen model, or compare runs. Those that differ "
        "only in seed and domain order are averaged.",
    )
    parser.add_argument(
        "runs",
        nargs="+",
        type=Path,
        metavar="RUN",
        help="a run's folder, its results.json, or a folder that holds many runs",
    )
    parser.add_argument(
        "--output", type=Path, metavar="DIR", help="write report.md, .csv, .tex and .html there"
    )
    parser.add_argument(
        "--details", action="store_true", help="print each stream's tables, however many streams"
    )
    parser.add_argument(
        "--gallery",
        action="store_true",
        help="for one run: show the images whose prediction changed",
    )
    args = parser.parse_args(argv)
    return report(args.runs, args.output, args.details, args.gallery)


def report(
    paths: Sequence[Path], output: Path | None, details: bool = False, gallery: bool = False
) -> int:
    """Print the report and write its files. The exit code is 2 if a file had to be left out."""
    runs, unreadable = load_runs(paths)
    if not runs:
        raise InputError("\n".join(["There is no run to report.", *unreadable]))
    built = build_report(runs, unreadable)
    if gallery:
        if len(runs) > 1 or output is None:
            raise InputError("--gallery goes into the page of one run. Give one, and --output DIR.")
        from lttta.report.gallery import pictures  # It alone needs torch.

        built.gallery = pictures(runs[0].home)
    # The files come first, so that a closed pipe cannot lose them.
    if output is not None:
        from lttta.report import formats  # Only the files need wait for pandas and matplotlib.

        try:
            formats.write_all(built, output)
        except OSError as error:
            raise InputError(
                f"Cannot write the report to {output}: {error}. Choose another --output."
            ) from error
    terminal.show(built, details)
    if output is not None:
        print(f"Wrote {output / 'report.html'}, .md, .csv and .tex")
    return 2 if unreadable else 0
