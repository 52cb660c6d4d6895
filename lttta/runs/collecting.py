"""What goes into a run's results."""

import math
import platform
import resource
import sys
from typing import Any

import torch

from lttta.callbacks.metrics import DomainMetrics
from lttta.core.learner import Learner
from lttta.runs.results import FORMAT, SCORES


def collect_results(
    learner: Learner,
    protocol: dict[str, Any],
    metrics: DomainMetrics | None,
    *,
    complete: bool,
    images: int,
    skipped: int,
    seconds: float,
    notes: list[str],
    comparison: dict[str, Any] | None,
) -> dict[str, Any]:
    domains = [metrics.domains[index] for index in sorted(metrics.domains)] if metrics else []
    scores: tuple[str, ...] = (*SCORES, "frozen_error") if metrics and metrics.baseline else SCORES
    # The task's own, which are known once a domain has ended.
    scores += tuple(
        k for k, v in (domains or [{}])[0].items() if isinstance(v, float) and k not in scores
    )
    device = learner.network.device
    return _finite(
        {
            "format": FORMAT,
            "complete": complete,
            "protocol": {**protocol, "fitted_hash": learner.fitted_hash},
            "parameters": learner.counts,
            "domains": domains,
            "mean": {
                score: sum(domain[score] for domain in domains) / len(domains) if domains else None
                for score in scores
            },
            "curve": metrics.curve if metrics else [],
            "comparison": comparison,
            "images": images,
            "skipped": skipped,
            "cost": {
                "seconds": seconds,
                "images_per_second": images / seconds if seconds else 0.0,
                "peak_memory_mb": peak_memory_mb(device),
                "forwards": learner.network.passes["forwards"],
                "backwards": learner.network.passes["backwards"],
                "device": torch.cuda.get_device_name(device)
                if device.type == "cuda"
                else f"{platform.machine()} CPU, {torch.get_num_threads()} threads",
                "compiled": learner.network.compiled_shape is not None,
                "processes": learner.network.processes.size,
            },
            "health": learner.signs(),
            "status": learner.status(),
            "notes": notes,
            "warnings": _warnings(learner, protocol, domains, skipped),
        }
    )


def peak_memory_mb(device: torch.device) -> float:
    """A GPU's tensors, or on a CPU the whole process."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 2**20
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**20


def _warnings(
    learner: Learner, protocol: dict[str, Any], domains: list[dict[str, Any]], skipped: int
) -> list[str]:
    warnings = []
    remedy = "Lower --model.optimizer.lr, or use --method auto with its own settings."
    chance = 100 / learner.classes
    guessed = [
        domain["name"]
        for domain in domains
        if 100 - domain["error"] < min(2 * chance, chance + 10)
        and domain["samples"] >= 4 * learner.classes
    ]
    if protocol["data"]["benchmark"] is None and _near_chance_throughout(domains, chance):
        warnings.append(_likely_mistakes(protocol))
    elif (step := learner.health.collapsed_at) is not None:
        warnings.append(f"The predictions collapsed onto a few classes by batch {step}. {remedy}")
    elif guessed and len(learner.weights):
        warnings.append(f"The predictions collapsed to near chance on {guessed[0]}. {remedy}")
    if count := learner.signs().get("skipped_updates"):
        warnings.append(
            f"Learning collapsed: {count} updates were not finite, and were skipped. {remedy}"
        )
    if skipped:
        warnings.append(f"{skipped} file(s) could not be read. They are named in skipped.csv.")
    return warnings


def _near_chance_throughout(domains: list[dict[str, Any]], chance: float) -> bool:
    """Judged by the frozen model, where that was scored."""
    right = [100 - domain.get("frozen_error", domain["error"]) for domain in domains]
    enough = sum(domain["samples"] for domain in domains) >= 20
    return enough and max(right) < chance + 0.15 * (100 - chance)


def _likely_mistakes(protocol: dict[str, Any]) -> str:
    height, width = protocol["data"]["image_size"]
    model = "frozen model" if protocol["baseline"] else "model"
    others = "" if protocol["baseline"] else " --baseline true shows whether adapting is to blame."
    return (
        f"The {model} is near chance. A likely cause is the size: it got images of {height}x{width}"
        ". If it was trained on another, give that with --model.input_size. Check --model.mean, "
        f"--model.std and the labels too.{others}"
    )


def _finite(value: Any) -> Any:
    """JSON has no NaN, so a score that is not finite is null."""
    if isinstance(value, dict):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
