"""`clip:NAME`: an open_clip model, whose text tower turns the class names into a last layer."""

import logging
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lttta.core.source import Source, hash_tensors
from lttta.errors import InputError, require_extra
from lttta.sources.request import Request

PROMPT = "a photo of a {}."
CROPS = {"shortest": "center", "squash": "squash", "longest": "border"}
PIECE = 64


class ZeroShot(nn.Module):
    """The image tower, and one row of `head` for each class's text."""

    head: nn.Linear

    def __init__(self, visual: nn.Module) -> None:
        super().__init__()
        self.visual = visual

    def forward(self, images: Tensor) -> Tensor:
        return self.head(F.normalize(self.visual(images), dim=-1))


def load(name: str, request: Request) -> Source:
    require_extra("clip", "A clip: model", "open_clip")
    import open_clip

    if "{}" not in (prompt := request.prompt or PROMPT):
        raise InputError(f'--model.prompt needs {{}} where the name goes, as in "{PROMPT}"')
    architecture, _, tag = (name, "", "") if ":" in name else name.partition(".")
    if not (":" in name or tag or request.weights):
        raise InputError(
            f"clip:{name} names no weights. Add their tag, as in clip:ViT-B-32.laion2b_s34b_b79k, "
            "or give clip:hf-hub:NAME."
        )
    logging.disable(logging.WARNING)
    try:
        clip = open_clip.create_model(
            architecture, tag or None, require_pretrained=not request.weights
        )
        tokenizer = open_clip.get_tokenizer(architecture)
    except Exception as error:  # The network, the cache and the loader each have their own kinds.
        reason = str(error).strip().partition("\n")[0][:300]
        raise InputError(
            f"Cannot load clip:{name} ({type(error).__name__}: {reason}). Check the name and the "
            "connection, and try again."
        ) from error
    finally:
        logging.disable(logging.NOTSET)
    if request.weights is not None:
        request.weights.load_into(clip)
    steps = open_clip.get_model_preprocess_cfg(clip)
    height, width = (steps["size"],) * 2 if isinstance(steps["size"], int) else steps["size"]
    return Source(
        ZeroShot(clip.visual),
        f"clip:{name}",
        mean=tuple(steps["mean"]),
        std=tuple(steps["std"]),
        input_size=height if height == width else [height, width],
        crop=CROPS[steps["resize_mode"]],
        interpolation="bilinear" if steps["interpolation"] == "bilinear" else "bicubic",
        learn_classes=partial(_learn_classes, clip.eval(), tokenizer, prompt),
    )


@torch.inference_mode(False)
@torch.no_grad()
def _learn_classes(
    clip: Any, tokenizer: Any, prompt: str, source: Source, names: Sequence[str]
) -> None:
    texts = [prompt.replace("{}", name.partition(",")[0].replace("_", " ")) for name in names]
    tokens = tokenizer(texts)
    rows = torch.cat(
        [F.normalize(clip.encode_text(piece), dim=-1) for piece in tokens.split(PIECE)]
    )
    head = nn.utils.skip_init(nn.Linear, rows.shape[1], len(rows))
    head.weight.copy_(clip.logit_scale.exp() * rows)
    head.bias.fill_(0 if clip.logit_bias is None else clip.logit_bias.item())
    source.model.head = head.eval()
    # Of what the rows are made from, since their last bits differ between machines.
    source.weights_hash = hash_tensors({**clip.state_dict(), "tokens": tokens})
