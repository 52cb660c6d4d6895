"""What holds the weights near the source: quadratic penalties, fitted on source images."""

from collections.abc import Mapping

from torch import Tensor

from lttta.core.fit_file import Fitted, remedy
from lttta.core.parts import Prior
from lttta.core.weights import Weights
from lttta.errors import InputError, option


class Posterior(Prior):
    """PETAL's term: the negative log of a SWAG-diagonal posterior, whose mean starts the run."""

    fitted_kind = "posterior"

    def starting_values(self, fitted: Fitted) -> Mapping[str, Tensor]:
        return fitted.groups["mean"]

    def stiffness(self, fitted: Fitted | None, weights: Weights) -> Tensor:
        assert fitted is not None
        variances = fitted.groups["variance"].items()
        return weights.join({name: self.weight / (value + 1e-6) for name, value in variances})


class FisherPenalty(Prior):
    """EATA's term (Niu et al., 2022): `weight` times Σ F (θ − θ₀)²."""

    fitted_kind = "fisher"

    def stiffness(self, fitted: Fitted | None, weights: Weights) -> Tensor:
        assert fitted is not None
        fisher = fitted.groups["fisher"]
        for name, parameter in weights.parameters.items():
            if name not in fisher or fisher[name].shape != parameter.shape:
                raise InputError(
                    f"The Fisher in {option('model.fitted')} does not cover {name}: it was made "
                    f"for other trainable parameters. {remedy()}"
                )
        return 2 * self.weight * weights.join(fisher)
