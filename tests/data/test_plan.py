import tracemalloc
from typing import get_args

import numpy as np
import pytest

from lttta.data.orders import CORRUPTIONS, CORRUPTIONS_3D, published_order
from lttta.data.plan import Plan, SampleOrder


def positions(plan):
    return np.concatenate([step.positions for step in plan])


@pytest.mark.parametrize("order", get_args(SampleOrder))
def test_every_image_comes_once_and_every_segment_finishes_with_its_last(order):
    rng = np.random.default_rng(0)
    for seed in range(25):
        labels = [rng.integers(0, 4, rng.integers(1, 20)) for _ in range(rng.integers(1, 4))]
        batch_size, repeats = int(rng.integers(1, 9)), int(rng.integers(1, 3))
        plan = Plan(labels, batch_size, order, repeats, seed=seed)
        left = {i: set(range(len(one))) for i, one in enumerate(labels * repeats)}
        assert plan.images == sum(map(len, left.values()))
        for step in plan:
            assert 1 <= len(step.segments) <= batch_size
            assert order == "mixed_domains" or len(set(step.segments)) == 1
            for segment, position in zip(step.segments, step.positions, strict=True):
                left[segment].remove(position)
            assert sorted(step.finished) == sorted(i for i in set(step.segments) if not left[i])
        assert not any(left.values())
        assert sum(step.new_domain for step in plan) == (
            repeats if order == "mixed_domains" else len(left)
        )
        # A resumed run and a worker reach a batch without passing the earlier ones.
        fresh = Plan(labels, batch_size, order, repeats, seed=seed)
        assert np.array_equal(fresh[len(plan) - 1].positions, step.positions)


@pytest.mark.parametrize("order", ["shuffled", "dirichlet", "mixed_domains"])
def test_the_order_comes_from_the_seed_and_differs_between_passes(order):
    labels = [np.arange(100) % 10]
    first, again, other = (Plan(labels, 10, order, 2, seed=seed) for seed in (1, 1, 2))
    assert first.digest() == again.digest() != other.digest()
    assert not np.array_equal(*positions(first).reshape(2, -1))


def test_label_orders_range_from_sorted_to_nearly_shuffled():
    labels = np.arange(2000) % 10

    def classes_per_batch(order, concentration=0.1):
        plan = Plan([labels], 100, order, concentration=concentration)
        return np.mean([len(set(labels[step.positions])) for step in plan])

    assert classes_per_batch("by_class") == 1
    assert classes_per_batch("shuffled") == 10
    assert classes_per_batch("dirichlet", 0.01) < classes_per_batch("dirichlet") < 4
    assert classes_per_batch("dirichlet", 100) > 5


def test_repeats_cost_no_memory():
    def peak(repeats):
        tracemalloc.start()
        plan = Plan([np.zeros(10_000, int)] * 15, 1, "shuffled", repeats)
        assert plan[len(plan) - 1].finished == [15 * repeats - 1]
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(1000) < 1.2 * peak(1)


def test_the_published_orders_are_ten_different_permutations():
    for benchmark, domains in (("imagenetc", CORRUPTIONS), ("imagenet3dcc", CORRUPTIONS_3D)):
        orders = {tuple(published_order(benchmark, number)) for number in range(10)}
        assert len(orders) == 10
        assert all(sorted(order) == sorted(domains) for order in orders)
    assert published_order("cifar10c", 0)[:3] == ["brightness", "pixelate", "gaussian_noise"]
