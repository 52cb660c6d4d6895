"""`lttta sweep`: methods x orders x seeds x overrides, then the report."""

import argparse
import re
from pathlib import Path
from typing import Any

from lttta.errors import InputError
from lttta.report import report
from lttta.runs.layout import RESULTS
from lttta.sweep import spec
from lttta.sweep.jobs import plan_jobs
from lttta.sweep.schedule import Schedule


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="lttta sweep",
        description="Run methods x orders x seeds x overrides, and report. Run it again to carry "
        "on. Flags such as --data.root DIR are passed to every run, and --fit.* to every fit.",
        epilog=f"Shipped sweeps: {', '.join(spec.shipped())}.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("file", nargs="?", metavar="FILE", help="a sweep file; the flags below replace its values")
    add("--config", help="the runs' config, such as configs/cifar10c.yaml")
    add("--methods", nargs="+", metavar="NAME", help="presets (default: the config's method)")
    add("--orders", nargs="+", metavar="N", help="values of --data.order; 0-9 is a range")
    add("--seeds", nargs="+", metavar="N", help="values of --seed_everything; 0-2 is a range")
    add(
        "--vary",
        nargs="+",
        action="append",
        default=[],
        metavar=("FLAG", "VALUE"),
        help="one more axis, as in --vary data.batch_size 1 16 200",
    )
    add("--source_data", metavar="DIR", help="source images, for the presets that need `lttta fit`")
    add("--output", type=Path, metavar="DIR", help="default: runs/ and the file's name")
    add("--jobs", type=int, help="runs at a time (default: one per CUDA device, or one)")
    add("--dry_run", action="store_true", help="print the commands still to run, and stop")
    return parser


def main(argv: list[str]) -> int:
    own, passed_on = _split_flags(argv)
    args = _parser().parse_args(own)
    if args.jobs is not None and args.jobs < 1:
        raise InputError(f"--jobs must be 1 or more, not {args.jobs}.")
    given = {key: getattr(args, key) for key in spec.REPLACEABLE if getattr(args, key) is not None}
    vary = {flag: values for flag, *values in args.vary}
    blocks = spec.load_blocks(args.file, given, vary, passed_on)
    output = (args.output or Path("runs", Path(args.file or "sweep").stem)).expanduser()
    jobs = plan_jobs(blocks, output)
    schedule = Schedule(jobs, output)
    if args.dry_run:
        schedule.print_commands()
        return 0
    if stopped := schedule.run(args.jobs):
        print("Stopped. Run the same command to carry on.")
        return stopped
    current = [job for job in jobs if job.command == "test" and job not in schedule.stale]
    results = [job.folder / RESULTS for job in current]
    code = 0
    try:
        if results := [file for file in results if file.exists()]:
            code = report(results, output)
    finally:
        schedule.print_failures()
    return 1 if schedule.failures else code


def _split_flags(argv: list[str]) -> tuple[list[str], dict[str, Any]]:
    """The sweep's own arguments, and the runs' flags with their values."""
    own: list[str] = []
    passed_on: dict[str, Any] = {}
    tokens = iter(argv)
    for token in tokens:
        flag, equals, value = token.partition("=")
        if not re.fullmatch(
            r"--(\w+\.[\w.+-]+|seed_everything|baseline|state|save_every|method)", flag
        ):
            own.append(token)
            continue
        if not equals and (value := next(tokens, "--")).startswith("--"):
            raise InputError(f"{flag} needs a value.")
        if flag in passed_on:
            raise InputError(f"{flag} is given twice. To try several values, use --vary.")
        passed_on[flag] = value
    return own, passed_on
