"""The images that an export takes its statistics from, and is checked on."""

from typing import Any, NamedTuple

from torch import Tensor

from lttta.core.source import Source
from lttta.data import StreamData, sampling
from lttta.errors import InputError
from lttta.runs.stored import StoredRun


class Sample(NamedTuple):
    """uint8 images in the stream's order, their labels or -1, and where they are from."""

    images: Tensor
    labels: Tensor
    origin: str

    @property
    def facts(self) -> dict[str, Any]:
        return {"images": len(self.images), "from": self.origin}


def draw_images(run: StoredRun, source: Source, folder: str | None, count: int) -> Sample:
    """From all over that folder, or the run's last domain."""
    assert run.state is not None
    protocol, settings = run.state["results"]["protocol"], run.config["data"]
    kept = {name: settings[name] for name in ("resize", "bit_depth") if name in settings}
    data = StreamData(root=folder, **kept) if folder else StreamData(**settings)
    try:
        data.open(source, protocol["seed"], not folder and protocol["command"] == "test")
        then = protocol["data"]["images_hash"]  # A followed folder has none.
        if not folder and then not in (None, data.protocol()["images_hash"]):
            raise InputError(f"The images in {data.root} have changed since the run.")
    except InputError as error:
        raise InputError(
            f"{error}\nAn export is made and checked on images like those to be served. Give a "
            "folder of them with --images."
        ) from error
    if list(data.image_size) != list(run.state["image_size"]) and not source.task.dense:
        raise InputError(
            f"The images in {folder} are {list(data.image_size)}, and the run's were "
            f"{list(run.state['image_size'])}. Give --images of the run's size."
        )
    batches = range(data.batches)
    if not folder and then is not None:
        batches = data.plan.block_of(run.state["position"] - 1)
    rows = sampling.spread_over(data.stream, batches, count)
    images, labels = sampling.read(rows, tuple(run.state["image_size"]))
    if len(images) < 2:
        raise InputError("Fewer than two of the images can be read. Give others with --images.")
    return Sample(images, labels, folder or ", ".join(dict.fromkeys(v.name for v, _ in rows)))
