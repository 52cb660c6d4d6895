"""`lttta test`, `lttta predict` and `lttta fit`: from a parsed command line to the work."""

import re
import secrets
import time
from pathlib import Path

from lttta import fitting
from lttta.cli.parser import CommandLine
from lttta.data import StreamData
from lttta.errors import InputError
from lttta.runs.course import run_stream

# The rest of a config's data section describes the test stream, not the source images.
FOR_FITTING = (
    *("root", "batch_size", "workers", "layout", "class_mapping"),
    *("bit_depth", "resize", "corruptions"),
)


def run(command: str, arguments: list[str]) -> int:
    cli = CommandLine(command, arguments)
    module, folder = cli.model, _folder(cli)
    if command == "fit":
        data = StreamData(**{name: cli.config.data[name] for name in FOR_FITTING})
        device = cli.trainer.strategy.root_device
        fitting.fit(module, data, cli.config_init.fit, folder, device, module.seed)
    else:
        module.labelled = command == "test"
        cli.datamodule.follow = bool(cli.config.get("follow"))
        if cli.datamodule.follow and cli.trainer.world_size > 1:
            raise InputError("--follow runs on one device. Leave out --trainer.devices.")
        preset, resume = cli.composition.preset, cli.composition.resume is not None
        run_stream(cli.trainer, module, cli.datamodule, cli.saved_config(), preset, folder, resume)
    return 0


def _folder(cli: CommandLine) -> Path:
    resume, output = cli.composition.resume, cli.config.output
    if resume and output and output.resolve() != resume.resolve():
        raise InputError("A resumed run stays in its folder. Leave out --output, or use --state.")
    label = f"{cli.config.data.benchmark or cli.command}-{cli.config.method}"
    # The suffix keeps apart runs that start in the same second.
    name = f"{time.strftime('%Y%m%d-%H%M%S')}-{label}-{secrets.token_hex(2)}"
    runs = Path(cli.config.trainer.default_root_dir or "runs")
    return resume or output or runs / re.sub(r"[^\w-]+", "_", name)
