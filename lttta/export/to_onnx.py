"""From a `torch.export` program to an ONNX file that has been seen to agree with it."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import onnxruntime
import torch
from torch import Tensor

from lttta.errors import InputError

# Of the logits' range: far above rounding, and far below what changes a prediction.
TOLERANCE = 1e-3


@torch.no_grad()
def convert(program: torch.export.ExportedProgram, images: Tensor) -> tuple[bytes, float]:
    """The file, and the most that onnxruntime's logits differ from torch's on those images."""
    try:
        with _quietly():
            names: dict[str, Any] = {"input_names": ["images"], "output_names": ["logits"]}
            batch = ({0: "batch"},)
            converted = torch.onnx.export(program, dynamic_shapes=batch, verbose=False, **names)
        assert converted is not None
        for node in converted.model.graph.all_nodes():
            node.metadata_props.clear()  # They hold the paths of the code that was traced.
        content = converted.model_proto.SerializeToString()
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
        batches = images, images[:1]
        found = [session.run(None, {"images": each.numpy()})[0] for each in batches]
    except Exception as error:  # The converter and the runtime each have their own kinds.
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(
            f"This model cannot be written as ONNX ({type(error).__name__}: {reason}). Export it "
            "without --format onnx."
        ) from error
    expected = torch.cat([program.module()(each) for each in batches])
    difference = float((torch.cat([*map(torch.from_numpy, found)]) - expected).abs().max())
    if not difference <= TOLERANCE * max(1, float(expected[expected.abs() < 1e3].abs().max())):
        raise InputError(
            f"onnxruntime's logits differ from torch's by up to {difference:.3g}, so nothing was "
            "written. Export it without --format onnx."
        )
    return content, difference


@contextmanager
def _quietly() -> Iterator[None]:
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(logging.NOTSET)
