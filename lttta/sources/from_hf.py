"""`hf:NAME`: a transformers image model, with its own preprocessing and labels."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from lttta.core.source import Source
from lttta.data.geometry import kept_fraction
from lttta.data.imagenet import imagenet_classes
from lttta.errors import InputError, require_extra
from lttta.sources.request import Request

# Of the images that a processor is tried on.
HEIGHT, WIDTH = 765, 1020


def load(name: str, request: Request) -> Source:
    require_extra("hf", "An hf: model", "transformers")
    import transformers

    kind = "SemanticSegmentation" if request.dense else "ImageClassification"
    auto = getattr(transformers, f"AutoModelFor{kind}")
    name = str(Path(name).expanduser().absolute()) if Path(name).expanduser().is_dir() else name
    with _quietly(
        f"Cannot load hf:{name}", f"Give a name or a folder that AutoModelFor{kind} loads"
    ):
        if request.weights is None:
            options = {"output_loading_info": True, "trust_remote_code": False}
            model, loaded = auto.from_pretrained(name, weights_only=True, **options)
        else:
            config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
            model, loaded = auto.from_config(config, trust_remote_code=False), {}
    if missing := sorted(k for k in loaded.get("missing_keys", ()) if "num_batches" not in k):
        raise InputError(
            f"hf:{name} has no weights for {missing[0]}, so its head is not trained. Choose a "
            "model that was fine-tuned, or give your own with --model.weights FILE."
        )
    labels = [model.config.id2label[index] for index in sorted(model.config.id2label)]
    named = not labels[0].startswith("LABEL_") and len(labels) > 1
    if request.weights is not None:
        named = request.weights.resize_head(model.float()) == len(labels) and named
        request.weights.load_into(model)
    imagenet = named and len(labels) == 1000 and labels[0].startswith("tench")
    source = described(model.float(), f"hf:{name}")
    return replace(
        source,
        input_size=min(source.size) if request.dense and source.size else source.input_size,
        class_names=labels if named else None,
        wnids=imagenet_classes()[1] if imagenet else None,
    )


def described(model: Any, name: str) -> Source:
    """With the preprocessing of its image processor.

    Each family words its settings differently, so they are measured on a few images instead.
    """
    import transformers

    remedy = "Save the processor beside the model, with its save_pretrained"
    with _quietly(f"Cannot load the image processor of {name}", remedy):
        place = model.name_or_path
        processor = transformers.AutoImageProcessor.from_pretrained(place, trust_remote_code=False)

    def run(*channels: Any) -> np.ndarray:
        pixels = np.stack([np.broadcast_to(each, (HEIGHT, WIDTH)) for each in channels], -1)
        image = Image.fromarray(np.rint(255 * pixels).astype(np.uint8))
        return processor(image, return_tensors="pt")["pixel_values"][0].double().numpy()

    black, white, red = (_centre(run(*colour)) for colour in ((0, 0, 0), (1, 1, 1), (1, 0, 0)))
    bgr = bool(abs(red - black).argmax() == 2)
    order = slice(None, None, -1 if bgr else 1)
    std, mean = (1 / (white - black))[order], (black / (black - white))[order]
    size, resized = _geometry(lambda ramp: run(ramp, ramp, ramp)[1] * std[1] + mean[1])
    squashed = resized[1] / resized[0] < WIDTH / HEIGHT - 0.1 or size[0] != size[1]
    return Source(
        model,
        name,
        mean=tuple(float(f"{value:.5g}") + 0 for value in mean),
        std=tuple(float(f"{value:.5g}") for value in std),
        input_size=size[0] if size[0] == size[1] else list(size),
        crop="squash" if squashed else "center",
        crop_fraction=kept_fraction(size[0], max(size[0], resized[0])),
        crop_rounds_down=True,
        interpolation=Image.Resampling(int(getattr(processor, "resample", 3))).name.lower(),
        bgr=bgr,
    )


def _centre(pixels: np.ndarray) -> np.ndarray:
    return pixels[:, pixels.shape[1] // 2, pixels.shape[2] // 2]


def _geometry(run: Callable[[np.ndarray], np.ndarray]) -> tuple[tuple[int, ...], list[int]]:
    """The final size, and the size before the crop: from how steep a ramp comes out."""
    down, across = run(np.arange(HEIGHT)[:, None] / HEIGHT), run(np.arange(WIDTH) / WIDTH)
    ramps = down.mean(1)[2:-2], across.mean(0)[2:-2]
    return down.shape, [round(1 / np.polyfit(np.arange(len(each)), each, 1)[0]) for each in ramps]


@contextmanager
def _quietly(failure: str, remedy: str) -> Iterator[None]:
    from transformers.utils import logging

    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except Exception as error:  # The network, the cache and the loader each have their own kinds.
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(f"{failure} ({type(error).__name__}: {reason}). {remedy}.") from error
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()
