"""When to leave the frozen model, when to go on after a change, and when to return."""

from lttta.auto.choice import ALIKE, Choice
from lttta.auto.decision import LIKE_REFERENCE, ONE_SCENE, UNDECIDED, WEIGHING, Decision, Options
from lttta.auto.evidence import Evidence
from lttta.auto.thresholds import Thresholds


def decide(limits: Thresholds, found: Evidence | None, before: Decision, can: Options) -> Decision:
    """A change puts adapting on trial, until the evidence is clear or the window is full."""
    if found is None:
        return _meanwhile(before, can)
    window_is_full = found.windows > 1
    before = before._replace(on_trial=before.on_trial and not window_is_full)
    choice = Choice(limits, found, before, can)
    if _one_scene(limits, found):
        return ONE_SCENE._replace(suspect=choice.margin.suspect)
    if can.borrowed and choice.margin.crowded and found.reference_distance < ALIKE:
        return LIKE_REFERENCE
    if found.images < _images_needed(choice):
        return _meanwhile(before, can, choice.margin.suspect)
    decision = _by_score(choice)
    unsettled = decision.doubtful or (decision.adapting and not choice.margin.sure)
    return decision._replace(on_trial=before.on_trial and unsettled)


def _by_score(choice: Choice) -> Decision:
    margin, before, can = choice.margin, choice.before, choice.can
    if _like_one_class(choice):
        return choice(many=False)
    if margin.passes_trial if before.on_trial else margin.stays if before.adapting else margin.sure:
        return choice(many=True)
    if (cautious := choice(many=False)).adapting or not margin.possible:
        return cautious
    if not (hopeful := choice(many=True)).adapting:
        return hopeful
    if before.early and can.blend and choice.found.images < 2 * choice.limits.fewest_images:
        return _meanwhile(before, can)
    return WEIGHING._replace(suspect=margin.suspect)


def _one_scene(limits: Thresholds, found: Evidence) -> bool:
    """Its images hardly differ, or each is like the last. A few can seem so by chance."""
    related = found.probes > 4 * found.images + limits.fewest_images
    return related or found.lean > limits.most_lean * max(1, limits.fewest_images / found.probes)


def _images_needed(choice: Choice) -> float:
    """Steady probes come slowly, so after a change a good score serves a little sooner."""
    hasty = choice.before.on_trial and choice.can.steady and choice.margin.promising
    return choice.limits.fewest_images * (2 / 3 if hasty else 1)


def _like_one_class(choice: Choice) -> bool:
    """Textures have no control, so the model's own statistics must remove their lean."""
    limits, found = choice.limits, choice.found
    textures = choice.can.own and found.covers and found.content <= limits.least_content
    leaning = textures and found.early_lean > limits.mild_shift
    risky = choice.margin.crowded and not choice.before.shifted
    return risky and (leaning or found.reference_distance < ALIKE)


def _meanwhile(before: Decision, can: Options, suspect: bool = False) -> Decision:
    """One shift often follows another, so the early statistics go on, if a blend softens them."""
    if before.early and can.blend:
        return before._replace(late=False, centred=False, reason="awaiting new evidence")
    return UNDECIDED._replace(suspect=suspect, on_trial=before.on_trial)
