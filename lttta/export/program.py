"""From a fixed network to a `torch.export` program that runs on any device."""

import io

import torch

from lttta.errors import InputError
from lttta.export.freezing import Served


@torch.no_grad()
def trace(model: Served, size: tuple[int, ...]) -> tuple[torch.export.ExportedProgram, bytes]:
    """The program and its file, once it has been seen to equal the model at other batch sizes."""
    probe = torch.rand(3, 3, *size, generator=torch.Generator().manual_seed(0))
    try:
        # The example is saved in the program, so it holds none of the user's images.
        program = torch.export.export(
            model, (torch.zeros(2, 3, *size),), dynamic_shapes=({0: torch.export.Dim("batch")},)
        )
        _drop_device_assertions(program)
        runnable = program.module()
        for images in (probe, probe[:1]):
            torch.testing.assert_close(runnable(images), model(images), atol=1e-4, rtol=1e-4)
        buffer = io.BytesIO()
        torch.export.save(program, buffer)
    except Exception as error:  # Tracing runs the user's model, and fails in many ways.
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"torch.export cannot capture this model for every batch size ({type(error).__name__}: "
            f"{reason}). Remove what branches on tensor values or on the batch size from its "
            "forward, or serve it with lttta.adapt."
        ) from error
    return program, buffer.getvalue()


def _drop_device_assertions(program: torch.export.ExportedProgram) -> None:
    """Tracing turns each cast into an assertion that the tensor lies where it lay then."""
    for node in list(program.graph.nodes):
        if node.target is torch.ops.aten._assert_tensor_metadata.default:
            program.graph.erase_node(node)
    program.graph_module.recompile()
