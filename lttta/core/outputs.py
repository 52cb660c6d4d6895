"""Finding the logits in what a model returns, and putting others in their place."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, cast

from torch import Tensor

from lttta.errors import InputError, option, suggest

# The keys, indices and attributes that lead from an output to a tensor.
Route = tuple[Any, ...]
DEEPEST = 3


def find_logits(
    output: Any,
    features: Sequence[Tensor],
    wanted: str | None,
    classes: int | None,
    fits: Callable[[Tensor], bool],
) -> Route:
    """By the user's word, by name, or as the one kind of tensor that could be logits.

    Args:
        output: Of a pass over two images.
        features: What entered the model's linear layers in that pass.
        classes: How many classes the model is known to have.
        fits: Whether a tensor has the shape that the task needs.
    """
    found = {".".join(map(str, route)): (route, each) for route, each in _tensors(output)}
    if not found:
        raise InputError(f"The model returns a {type(output).__name__} with no tensor of logits.")
    if wanted is not None and wanted not in found:
        raise InputError(f"The model has no output {wanted!r}. {suggest(wanted, found)}")
    if wanted is not None:
        return found[wanted][0]
    for likely in (
        lambda name, each: each.is_floating_point() and each.shape[:1] == (2,),
        lambda name, each: "logit" in name.lower() or name == "out",
        lambda name, each: "aux" not in name.lower(),
        lambda name, each: fits(each),
        lambda name, each: not any(each.equal(other) for other in features),
        lambda name, each: each.shape[1:2] == (classes,),
        lambda name, each: each.min() < 0 or each.max() > 1,
    ):
        found = {name: pair for name, pair in found.items() if likely(name, pair[1])} or found
    if len({each.shape for _, each in found.values()}) > 1:
        shapes = ", ".join(f"{name} is {list(each.shape)}" for name, (_, each) in found.items())
        raise InputError(
            f"The model returns several tensors that could be the logits: on two images, {shapes}. "
            f"Name the right one, as in {option('model.output', next(iter(found)))}."
        )
    return next(iter(found.values()))[0]  # Any others of its shape are auxiliary heads.


def follow(output: Any, route: Route) -> Tensor:
    for key in route:
        output = _members(output)[key]
    return output


def replaced(output: Any, route: Route, logits: Tensor | None) -> Any:
    """An output of the same form that holds these logits, and None for all else."""
    if not route:
        return logits
    kept = {route[0]: replaced(_members(output)[route[0]], route[1:], logits)}
    members = dict.fromkeys(_members(output)) | kept
    if isinstance(output, tuple) and hasattr(output, "_fields"):
        return cast(Any, output)._replace(**members)
    if isinstance(output, tuple | list):
        return type(output)(members.values())
    if hasattr(output, "to_tuple"):  # transformers' outputs drop a member that is None.
        return type(output)(**kept)
    new = copy.copy(output)
    (new if isinstance(new, dict) else vars(new)).update(members)
    return new


def _members(output: Any) -> Mapping[Any, Any]:
    if isinstance(output, tuple | list):
        return dict(zip(getattr(output, "_fields", range(len(output))), output, strict=True))
    return output if isinstance(output, Mapping) else getattr(output, "__dict__", {})


def _tensors(output: Any, route: Route = ()) -> Iterator[tuple[Route, Tensor]]:
    if isinstance(output, Tensor):
        yield route, output
    elif len(route) < DEEPEST:
        for key, member in _members(output).items():
            yield from _tensors(member, (*route, key))
