"""When to leave the frozen model, when to go on after a change, and when to return."""

from lttta.auto.choice import ALIKE, Choice
from lttta.auto.decision import ONE_SCENE, UNDECIDED, WEIGHING, Decision, Options
from lttta.auto.evidence import Evidence
from lttta.auto.thresholds import Thresholds


def decide(limits: Thresholds, found: Evidence | None, before: Decision, can: Options) -> Decision:
    """A change puts adapting on trial, until the evidence is clear or the window is full."""
    if found is None:
        return _meanwhile(before, can)
    before = before._replace(on_trial=before.on_trial and found.windows == 1)
    choice = Choice(limits, found, before, can)
    margin = choice.margin
    if _one_scene(limits, found):
        return ONE_SCENE._replace(suspect=margin.suspect)
    if found.images < _images_needed(choice):
        return _meanwhile(before, can, margin.suspect)
    if before.on_trial:
        allowed = margin.passes_trial
    else:
        allowed = margin.stays if before.adapting else margin.sure
    possible = (allowed or margin.possible) and not _like_one_class(choice)
    decision = choice(possible and allowed)
    if possible and not (allowed or decision.adapting):
        decision = choice(True)
        few = found.images < 2 * limits.fewest_images
        if decision.adapting and few and before.early and can.blend:
            return _meanwhile(before, can)
        decision = WEIGHING._replace(suspect=margin.suspect) if decision.adapting else decision
    open_question = decision.doubtful or (decision.adapting and not margin.sure)
    return decision._replace(on_trial=before.on_trial and open_question)


def _one_scene(limits: Thresholds, found: Evidence) -> bool:
    """Its images hardly differ, or each is like the last. A few can seem so by chance."""
    related = found.probes > 4 * found.images + limits.fewest_images
    return related or found.lean > limits.most_lean * max(1, limits.fewest_images / found.probes)


def _risky(choice: Choice) -> bool:
    """To leave a frozen model that sees few classes takes more evidence than anything else."""
    return choice.margin.crowded and not choice.before.shifted


def _images_needed(choice: Choice) -> float:
    """Steady probes come slowly, so after a change a good score serves a little sooner."""
    hasty = choice.before.on_trial and not choice.can.blend and choice.margin.promising
    return choice.limits.fewest_images * (2 / 3 if hasty else 1)


def _like_one_class(choice: Choice) -> bool:
    """Textures have no control, so the model's own statistics must remove their lean."""
    limits, found = choice.limits, choice.found
    textures = choice.can.own and found.covers and found.content <= limits.least_content
    leaning = textures and found.early_lean > limits.mild_shift
    return _risky(choice) and (leaning or found.reference_distance < ALIKE)


def _meanwhile(before: Decision, can: Options, suspect: bool = False) -> Decision:
    """One shift often follows another, so the early statistics go on, if a blend softens them."""
    if before.early and can.blend:
        return before._replace(late=False, centred=False, reason="awaiting new evidence")
    return UNDECIDED._replace(suspect=suspect, on_trial=before.on_trial)
