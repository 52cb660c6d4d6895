"""What a model is for: how its logits are scored, and how they are written."""

from lttta.errors import InputError, suggest
from lttta.tasks.classification import Classification, Piece
from lttta.tasks.multilabel import Multilabel
from lttta.tasks.segmentation import Segmentation

__all__ = ["TASKS", "Classification", "Piece", "task_named"]

TASKS = {task.name: task for task in (Classification(), Multilabel(), Segmentation())}


def task_named(name: str | None) -> Classification:
    if name is not None and name not in TASKS:
        raise InputError(f"There is no task {name!r}. {suggest(name, TASKS)}")
    return TASKS[name or Classification.name]
