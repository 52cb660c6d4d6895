"""What holds the weights near the source: quadratic penalties, fitted on source images."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from torch import Tensor

from lttta.core.fit_file import COMMAND, Fitted
from lttta.core.weights import Weights
from lttta.errors import InputError, require


class Prior(ABC):
    """The penalty ½ Σ k (θ − θ₀)², with a stiffness k for each number that trains.

    Args:
        weight: The penalty's weight in the loss.
    """

    fitted_kind: str

    def __init__(self, weight: float) -> None:
        require("prior.weight", weight, 0)
        self.weight = weight

    def starting_values(self, fitted: Fitted) -> Mapping[str, Tensor]:
        """Parameters and buffers that replace the source's before the run starts."""
        return {}

    @abstractmethod
    def stiffness(self, fitted: Fitted, weights: Weights) -> Tensor:
        """k, as a vector like `weights.values`."""


class Posterior(Prior):
    """PETAL's term: the negative log of a SWAG-diagonal posterior, whose mean starts the run."""

    fitted_kind = "posterior"

    def starting_values(self, fitted: Fitted) -> Mapping[str, Tensor]:
        return fitted.groups["mean"]

    def stiffness(self, fitted: Fitted, weights: Weights) -> Tensor:
        variances = fitted.groups["variance"].items()
        return weights.join({name: self.weight / (value + 1e-6) for name, value in variances})


class FisherPenalty(Prior):
    """EATA's term (Niu et al., 2022): `weight` times Σ F (θ − θ₀)²."""

    fitted_kind = "fisher"

    def stiffness(self, fitted: Fitted, weights: Weights) -> Tensor:
        fisher = fitted.groups["fisher"]
        for name, parameter in weights.parameters.items():
            if name not in fisher or fisher[name].shape != parameter.shape:
                raise InputError(
                    f"The Fisher in --model.fitted does not cover {name}: it was made for other "
                    f"trainable parameters. Make another by running {COMMAND}."
                )
        return 2 * self.weight * weights.join(fisher)
