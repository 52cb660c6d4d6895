"""An optimizer's update, which must never bring in a number that is not finite."""

import torch
from torch import Tensor

from lttta.core.transfers import HOST
from lttta.core.weights import OptimizerFactory, Weights
from lttta.errors import InputError, option


class Updater:
    """Holds an optimizer over the weights. A reset makes a new one."""

    def __init__(self, make: OptimizerFactory, weights: Weights) -> None:
        try:
            self.optimizer = optimizer = weights.optimizer(make)
        except (ValueError, TypeError) as error:
            raise InputError(f"{error}. Correct {option('model.optimizer')}.") from error
        if isinstance(optimizer, torch.optim.LBFGS | torch.optim.SparseAdam):
            raise InputError(
                f"{type(optimizer).__name__} cannot step on one dense gradient. Use another, such "
                f"as {option('model.optimizer', 'torch.optim.Adam')}."
            )
        self.values = weights.values
        # Whether all that an update changes exists already, and lies on a GPU.
        self._can_undo = False

    def step_if(self, finite: Tensor) -> None:
        """On a GPU, to undo an update there is quicker than to wait and ask."""
        if self._can_undo:
            states = (each.values() for each in self.optimizer.state.values())
            tensors = [self.values, *(each for state in states for each in state)]
            before = [each.clone() for each in tensors]
            self.optimizer.step()
            for tensor, earlier in zip(tensors, before, strict=True):
                torch.where(finite, tensor, earlier, out=tensor)
        elif finite:
            self.optimizer.step()
            fused = bool(self.optimizer.param_groups[0].get("fused"))
            self._can_undo = fused and self.values.device != HOST

    def state_dict(self) -> dict:
        return self.optimizer.state_dict()["state"]

    def load_state_dict(self, state: dict) -> None:
        groups = self.optimizer.state_dict()["param_groups"]
        self.optimizer.load_state_dict({"state": state, "param_groups": groups})
        self._can_undo = False
