"""The LightningCLI behind `lttta test`, `predict` and `fit`."""

import argparse
import json
import logging
import os
import warnings
from pathlib import Path
from typing import Any

import torch
import yaml
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from lttta.cli.allocator import keep_freed_memory
from lttta.cli.composition import compose
from lttta.core.precision import checked_precision, default_precision
from lttta.data import StreamData
from lttta.errors import InputError, without_noise
from lttta.fitting import FitSettings
from lttta.methods.building import import_preset_parts
from lttta.methods.presets import Settings
from lttta.module import Adaptation

TRAINER_DEFAULTS = {
    "devices": 1,
    "inference_mode": False,
    "use_distributed_sampler": False,
    "logger": False,
    "enable_checkpointing": False,
    "enable_model_summary": False,
}
TRAINING_ONLY = (
    "gradient_clip_val",
    "accumulate_grad_batches",
    "max_steps",
    "max_epochs",
    "max_time",
    "limit_predict_batches",
)
PATHS = {
    "model": ("weights", "fitted", "classes", "reference"),
    "data": ("root", "image_list", "clean_root"),
}
IRRELEVANT_WARNINGS = (
    "LeafSpec",
    "many workers",
    "args parameter is intended",
    "GPU available but not used",
    "`srun` command is available",
    "torch.jit",
    "TensorFloat32",
    "has `__len__` defined",
)


class CommandLine(LightningCLI):
    """Parses one command's arguments, and builds its module, data and trainer."""

    def __init__(self, command: str, arguments: list[str]) -> None:
        quieten()
        keep_freed_memory()
        import_preset_parts()
        self.command = command
        self.composition = compose(command, arguments)
        config = self.composition.config
        try:
            super().__init__(
                Adaptation,
                StreamData,
                args=[
                    *([f"--config={yaml.safe_dump(config)}"] if config else []),
                    *self.composition.flags,
                ],
                run=False,
                load_from_checkpoint_support=False,
                save_config_callback=None,
                seed_everything_default=0,
                auto_configure_optimizers=False,
                trainer_defaults=TRAINER_DEFAULTS,
                parser_kwargs={
                    "prog": f"lttta {command}",
                    "exit_on_error": False,
                    "allow_abbrev": False,
                },
            )
        except (argparse.ArgumentError, MisconfigurationException, ValueError) as error:
            if isinstance(error, InputError):
                raise
            raise InputError(f"{without_noise(error)}\nSee `lttta {command} --help`.") from error

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--method", type=str, help="A preset: see `lttta methods`.")
        parser.add_argument("--output", type=Path | None, help="By default a new folder in runs/.")
        parser.add_argument(
            "--resume", type=Path | None, help="A stopped run's folder, to carry on."
        )
        parser.add_argument(
            "--state", type=Path | None, help="A run whose adapted state to start from."
        )
        parser.add_argument(
            "--baseline",
            type=bool | None,
            help="Compare with the frozen model. By default on your own images.",
        )
        parser.add_argument(
            "--save_every", type=float, default=60.0, help="Seconds between saves within a domain."
        )
        parser.add_argument(
            "--log_images", type=bool, default=False, help="Show masks in TensorBoard."
        )
        parser.link_arguments("data.benchmark", "model.benchmark")
        if self.command == "fit":
            parser.add_class_arguments(FitSettings, "fit")
        if self.command == "predict":
            parser.add_argument("--top_k", type=int, default=1, help="Classes for each image.")
            parser.add_argument(
                "--follow",
                type=bool,
                default=False,
                help="Keep reading the folder as images arrive.",
            )

    def before_instantiate_classes(self) -> None:
        trainer = self.config.trainer
        if trainer.precision is None:
            on_gpu = trainer.accelerator in ("auto", "gpu", "cuda") and torch.cuda.is_available()
            trainer.precision = default_precision("cuda" if on_gpu else "cpu")
        trainer.precision = checked_precision(trainer.precision)
        defaults = self.parser.get_defaults().trainer
        for flag in TRAINING_ONLY:
            if trainer[flag] != defaults[flag]:
                raise InputError(
                    f"--trainer.{flag} has no effect on a stream. Leave it out: --model.* sets how "
                    "the model learns, and --data.* how long the stream is."
                )
        if str(trainer.strategy).startswith("ddp_spawn"):
            raise InputError(
                "A run cannot be copied into spawned processes. Leave out --trainer.strategy, or "
                "give ddp."
            )
        if self.config.baseline is None:
            self.config.baseline = self.config.data.benchmark is None
        if not self.config.save_every >= 0:
            raise InputError("--save_every must be 0 or more seconds.")
        # Before the model, whose weights may take a while to fetch.
        if self.command in ("test", "predict"):
            StreamData(**self.config.data).check()

    def instantiate_trainer(self, **kwargs: Any) -> Any:
        if self.config.trainer.accelerator == "auto" and not torch.cuda.is_available():
            kwargs["accelerator"] = "cpu"  # Lightning would pick Apple's GPU, which is untested.
        # The stream has a progress bar of its own, and every process must see all of it.
        try:
            return super().instantiate_trainer(
                **kwargs, enable_progress_bar=False, use_distributed_sampler=False
            )
        except (TypeError, ValueError, ImportError, MisconfigurationException) as error:
            trainer = self.config.trainer
            raise InputError(
                f"Lightning refuses the --trainer settings: {error}\n--trainer.devices is "
                f"{trainer.devices!r}, and must be a number or a list. --trainer.accelerator is "
                f"{trainer.accelerator!r}; with no GPU, give --trainer.accelerator cpu."
            ) from error

    def saved_config(self) -> Settings:
        """A config that repeats the run from any folder."""
        dumped = self.parser.dump(self.config, "json", skip_unset=False, skip_validation=True)
        config = json.loads(dumped)
        for key in ("output", "resume"):
            del config[key]
        defaults = self.parser.get_defaults().trainer
        trainer = config["trainer"].items()
        config["trainer"] = {key: value for key, value in trainer if value != defaults[key]}
        for key in ("limit_test_batches", "fast_dev_run"):  # They would stop a resumed run too.
            config["trainer"].pop(key, None)
        sections = [(config[name], keys) for name, keys in PATHS.items()]
        for section, keys in (*sections, (config, ("state",))):
            for key in keys:
                if section.get(key):
                    section[key] = str(Path(section[key]).expanduser().absolute())
        if not config["model"]["source"].rpartition(":")[0].endswith(".py"):
            # With the tag that it resolved to, or the whole path of its folder.
            config["model"]["source"] = self.model.source.name
        file, _, factory = config["model"]["source"].rpartition(":")
        if file.endswith(".py"):
            config["model"]["source"] = f"{Path(file).expanduser().absolute()}:{factory}"
        return config


def quieten() -> None:
    """Keep Lightning's tips, and warnings that a user can do nothing about, off the screen."""
    os.environ.setdefault("JSONARGPARSE_DEPRECATION_WARNINGS", "off")
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    # It says which process died, just before it kills the rest.
    logging.getLogger("lightning.fabric.strategies.launchers").setLevel(logging.INFO)
    for text in IRRELEVANT_WARNINGS:
        warnings.filterwarnings("ignore", message=f"(?s).*{text}")
