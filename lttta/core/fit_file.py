"""What `lttta fit` makes from source images, on disk."""

from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from lttta.errors import InputError, option, worded
from lttta.files import atomic

FORMAT = 1
FILE = "fitted.safetensors"


def remedy() -> str:
    flags = worded("the same --config, --method and --model flags", "this model and method")
    return (
        f"Make one by running `lttta fit --data.root SOURCE_IMAGES --output DIR` with {flags}, "
        f"then pass {option('model.fitted', 'DIR')}."
    )


@dataclass
class Fitted:
    """Tensors by group and parameter name, and the weights that they belong to.

    A "posterior" has the groups "mean" (running statistics too) and "variance", a "fisher" has
    "fisher", and a "warmup" has "start": the adapters' parameters and buffers.
    """

    kind: str
    weights_hash: str
    groups: dict[str, dict[str, Tensor]]

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {
            f"{group}/{name}": tensor
            for group, tensors in self.groups.items()
            for name, tensor in tensors.items()
        }

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        tensors = {
            key: tensor.detach().cpu().contiguous().clone() for key, tensor in self.tensors.items()
        }
        metadata = {"format": str(FORMAT), "kind": self.kind, "weights_hash": self.weights_hash}
        with atomic(folder / FILE) as path:
            save_file(tensors, path, metadata)

    @classmethod
    def load(cls, folder: Path | None, kind: str, weights_hash: str) -> "Fitted":
        """Read a folder, which must hold that kind for those weights."""
        if folder is None:
            raise InputError(f"This method needs a {kind} fitted on source images. {remedy()}")
        path = folder if folder.is_file() else folder / FILE
        groups: dict[str, dict[str, Tensor]] = {}
        try:
            with safe_open(path, "pt") as file:
                metadata = file.metadata() or {}
                for key in file.keys():  # noqa: SIM118
                    group, _, name = key.partition("/")
                    groups.setdefault(group, {})[name] = file.get_tensor(key)
        except (OSError, SafetensorError) as error:
            raise InputError(f"Cannot read {path}: {error}. {remedy()}") from error
        if metadata.get("format") != str(FORMAT):
            raise InputError(
                f"{path} has format {metadata.get('format')}, and this version reads {FORMAT}. "
                f"Upgrade lttta. Or: {remedy()}"
            )
        if metadata["kind"] != kind:
            raise InputError(f"{path} holds a {metadata['kind']}, not a {kind}. {remedy()}")
        if metadata["weights_hash"] != weights_hash:
            raise InputError(f"{path} was fitted for other weights than this model's. {remedy()}")
        return cls(kind, weights_hash, groups)
