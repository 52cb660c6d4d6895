"""Reading config files, as people write them."""

from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from lttta.errors import InputError, suggest
from lttta.files import read_text
from lttta.methods.presets import Settings, merge
from lttta.runs.migrations.configs import with_current_parts

SECTIONS = ("model", "data", "trainer")


def read_config(path: Path) -> Settings:
    """Read a file, or the packaged config of that name when no such file is at hand."""
    packaged = files("lttta.configs")
    shipped = sorted(each.name for each in packaged.iterdir() if each.name.endswith(".yaml"))
    if path.is_file():
        content = read_text(path)
    elif path.name in shipped and str(path.parent) in (".", "configs"):
        content = (packaged / path.name).read_text(encoding="utf-8")
    else:
        choices = [f"configs/{name}" for name in shipped]
        raise InputError(f"There is no config {path}. {suggest(str(path), choices)}")
    try:
        config = _nested(yaml.safe_load(content))
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML. Correct it at this place: {error}") from error
    if isinstance(config, dict):
        config |= {section: config.get(section) or {} for section in SECTIONS}
    if not isinstance(config, dict) or not all(isinstance(config[each], dict) for each in SECTIONS):
        raise InputError(f"{path} must hold sections such as model: and data:. See configs/.")
    if config.get("resume"):
        raise InputError(f"A config cannot resume a run. Move resume: from {path} to --resume.")
    for name, part in config["model"].items():
        if isinstance(part, dict):
            config["model"][name] = _with_init_args(part, f"{path}: {name}")
    return config | {"model": with_current_parts(config["model"])}


def _nested(value: Any) -> Any:
    """Unfold keys such as `optimizer.lr`, and expand a leading ~."""
    if isinstance(value, str) and value.startswith("~/"):
        return str(Path(value).expanduser())
    if not isinstance(value, dict):
        return value
    nested: Settings = {}
    for key, each in value.items():
        first, _, rest = str(key).partition(".")
        nested = merge(nested, {first: _nested({rest: each} if rest else each)})
    return nested


def _with_init_args(part: Settings, where: str) -> Settings:
    """Let a part's arguments stand beside its class, as they do in flags."""
    if not isinstance(part.get("class_path", ""), str):
        raise InputError(f"{where} has no class. Name one in class_path, or set the part to null.")
    own = {key: part[key] for key in ("class_path", "init_args", "dict_kwargs") if part.get(key)}
    loose = {key: value for key, value in part.items() if key not in own and key != "init_args"}
    return merge(own, {"init_args": loose}) if loose else own
