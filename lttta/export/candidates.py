"""The fixed networks that could stand for a run."""

from typing import NamedTuple

from lttta.core.learner import Learner
from lttta.export.freezing import Served, follows_the_stream, freeze
from lttta.export.sample import Sample
from lttta.norms import StreamNorm

FROZEN = "the frozen model"


class Candidate(NamedTuple):
    """`folded` and `kept` count its adapters."""

    name: str
    network: str
    takes_statistics: bool
    model: Served
    folded: int
    kept: int


def candidates(learner: Learner, sample: Sample | None) -> list[Candidate]:
    """First what the method itself used, and last the frozen model."""
    frozen = Candidate(FROZEN, "frozen", False, *freeze(learner.frozen))
    if sample is None:
        return [frozen]
    objective, images = learner.method.objective, learner.network.scaled(sample.images)
    teaches = objective is not None and objective.teacher_predicts and learner.teacher is not None
    network = learner.teacher if teaches and learner.teacher else learner.network
    role, norms = "teacher" if teaches else "student", follows_the_stream(network)
    used = {
        name: objective.stream_share(norm) if objective is not None else 1.0
        for name, norm in norms.items()
    }
    options = {f"the {role}": used}
    if norms:
        options = {f"the {role}, on the stream's statistics": dict.fromkeys(norms, 1.0)}
        if min(used.values()) < 1:
            options = {f"the {role}, on the method's mix of statistics": used} | options
        if learner.weights.moved() or network.changed:
            options[f"the {role}, on the source's statistics"] = dict.fromkeys(norms, 0.0)
    offered = [
        Candidate(name, role, any(shares.values()), *freeze(network, images, shares))
        for name, shares in options.items()
    ]
    converted = any(isinstance(layer, StreamNorm) for layer in network.modules())
    if not (converted or learner.weights.moved() or network.changed):
        offered = []  # That is the frozen model again.
    centred = []
    for each in [*offered, frozen] if objective is not None else ():
        if (lean := objective.lean(each.model, images)) is not None:  # type: ignore[union-attr]
            model = each.model.less(lean, network.head, images[:2])
            centred += [
                each._replace(name=f"{each.name}, centred", takes_statistics=True, model=model)
            ]
    return [*offered, *centred, frozen]
