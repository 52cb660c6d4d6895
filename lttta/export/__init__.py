"""`lttta export`: a run's adapted model, for serving without lttta."""

import argparse
from pathlib import Path

from lttta.errors import InputError, require_extra


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser("lttta export", description=__doc__, allow_abbrev=False)
    parser.add_argument("run", type=Path, help="The folder of a run.")
    parser.add_argument("--output", type=Path, required=True, help="A new or empty folder.")
    parser.add_argument(
        "--images",
        help="A folder of images like those to be served. The norms keep their statistics, and the "
        "export is checked on them. By default those of the run's last domain.",
    )
    parser.add_argument(
        "--count", type=int, help="How many of them to draw: 256, or 16 to segment."
    )
    parser.add_argument(
        "--format", choices=("torch", "onnx"), default="torch", help="onnx adds model.onnx."
    )
    options = parser.parse_args(argv)
    if options.count is not None and options.count < 2:
        raise InputError(f"--count is {options.count}. Give 2 or more.")
    if options.format == "onnx":
        require_extra("onnx", "--format onnx", "onnxscript", "onnxruntime")

    from lttta.export.command import export  # After the help, which need not wait for torch.

    export(options.run, options.output, options.images, options.count, options.format == "onnx")
    return 0
