"""Whether adapting helped, or what it changed, in plain words."""

import numpy as np

from lttta.runs.results import TASK_SCORES, Comparison, Pair, Results, Verdict


def answer(results: Results) -> list[str]:
    """Nothing for a run that was not compared with the frozen model."""
    compared = results.comparison
    if compared is None:
        return []
    lines = _verdict(compared.verdict, results) if compared.verdict else _changes(compared)
    return [*lines, *_cost(compared, results.cost.peak_memory_mb)]


def _verdict(verdict: Verdict, results: Results) -> list[str]:
    low, high = verdict.interval
    word = "adapting helps" if low > 0 else "adapting does harm" if high < 0 else "no clear gain"
    assert results.comparison is not None
    error = "error" if (unit := results.comparison.unit) == "predictions" else f"error on {unit}"
    lines = [
        f"Verdict: {word}. The {error} is {verdict.error:.1f}%, against "
        f"{verdict.frozen_error:.1f}% frozen: {_difference(verdict.gain)} (95% interval of the "
        f"gain: {low:.1f} to {high:.1f})."
    ]
    means = dict(results.mean)
    for key, name in TASK_SCORES.items():
        if (own := means[key]) is not None and (frozen := means.get(f"frozen_{key}")) is not None:
            words = _difference(own - frozen)
            lines += [f"The {name} is {own:.1f}, against {frozen:.1f} frozen: {words}."]
    domains = [
        Pair(name=each.name, samples=each.samples, error=each.error, frozen_error=each.frozen_error)
        for each in results.domains
        if each.error is not None and each.frozen_error is not None
    ]
    worst = max(domains, key=lambda each: each.error - each.frozen_error, default=None)
    for kind, pair in (("domain", worst), ("class", verdict.worst_class)):
        if pair is not None:
            lines += [
                f"Worst {kind}: {pair.name}, with {_difference(pair.frozen_error - pair.error)} "
                f"({pair.error:.1f}% against {pair.frozen_error:.1f}%, n = {pair.samples:,})."
            ]
    return lines


def _difference(gain: float) -> str:
    if not round(gain, 1):
        return "no difference"
    return f"a {'gain' if gain > 0 else 'loss'} of {abs(gain):.1f} points"


def _changes(compared: Comparison) -> list[str]:
    lines = [
        f"Changed: {compared.changed:,.0f} of {compared.images:,} predictions differ from the "
        f"frozen model's ({compared.changed / max(compared.images, 1):.1%})."
    ]
    if compared.unit != "predictions":
        share = compared.changed / max(compared.images, 1)
        lines = [f"Changed: {share:.1%} of the {compared.unit} differ from the frozen model's."]
    if not compared.first_and_last or not compared.stretches:
        return lines
    (first, first_path), (last, last_path) = compared.first_and_last
    if first == last:
        return [*lines, f"Where: image {first:,} ({first_path})."]
    images, changed = np.array([[0, 0], *(each[:2] for each in compared.stretches)]).cumsum(0).T
    width = -(-len(compared.stretches) // 10)
    start = int((changed[width:] - changed[:-width]).argmax())
    count = images[start + width] - images[start]
    return [
        *lines,
        f"Where: from image {first:,} ({first_path}) to image {last:,} ({last_path}). Most densely "
        f"in images {images[start] + 1:,.0f} to {images[start + width]:,.0f}, where "
        f"{(changed[start + width] - changed[start]) / max(count, 1):.0%} differ.",
        "Without labels, nothing shows whether the changes are for the better. Look at them with "
        "`lttta report RUN --gallery --output DIR`.",
    ]


def _cost(compared: Comparison, memory: float | None) -> list[str]:
    own, frozen = compared.seconds_an_image, compared.frozen_seconds_an_image
    if not (own and frozen and memory and compared.frozen_memory_mb):
        return []
    return [
        f"Cost of adapting: {own / frozen:.1f} times the frozen model's time ({1000 * own:.3g} ms "
        f"an image against {1000 * frozen:.3g}), and {memory:,.0f} MB of memory at peak against "
        f"{compared.frozen_memory_mb:,.0f}."
    ]
