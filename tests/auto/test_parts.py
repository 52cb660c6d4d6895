"""The parts of `auto`, on made-up logits and spectra whose truth is known."""

import copy
from functools import partial

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import lttta
from lttta.auto import rules
from lttta.auto.centring import Centring
from lttta.auto.class_mix import mix_changed
from lttta.auto.class_runs import ClassRuns
from lttta.auto.clusters import Clusters
from lttta.auto.decision import NO_BENEFIT, ONE_SCENE, UNDECIDED, WEIGHING, Decision, Options
from lttta.auto.evidence import concentration, weigh
from lttta.auto.lasting import Lasting
from lttta.auto.recolouring import Recolouring
from lttta.auto.schedule import Schedule
from lttta.auto.score import Score
from lttta.auto.spectra import BANDS, _rings, change_point, flatness, spectra
from lttta.auto.thresholds import Thresholds
from lttta.auto.window import Window
from lttta.core.parallel import Processes
from lttta.methods import presets
from tests.auto.streams import EAGER, error, stream_of
from tests.models import digits

SEEDS = pytest.mark.parametrize("seed", range(5))
PRESET = presets.load("auto")["model"]["objective"]["init_args"]
THRESHOLDS, SCORE = Thresholds(**PRESET["thresholds"]), Score(**PRESET["score"])
ALL = Options(True, True, True)
judge = partial(rules.decide, THRESHOLDS)


def with_features(logits, style=8):
    """The head reads the first features. The others are the style's."""
    return np.hstack([logits, logits, style + np.random.default_rng(0).normal(size=logits.shape)])


def window_of(seed, classes, shift, content_kept, spectra=None):
    """Logits are a class's signal, a shift's lean and noise. A control loses some signal."""
    random, count = np.random.default_rng(seed), 128
    signal = 6 * np.eye(10)[random.choice(classes, count)] + random.normal(size=(count, 10))
    lean = shift * np.eye(10)[0]
    plain, view, control = (
        kept * signal + lean + 0.3 * random.normal(size=signal.shape)
        for kept in (1, 1, content_kept)
    )
    window = Window(256, 10)
    slots = window.admit(random.normal(size=(count, BANDS)) if spectra is None else spectra)
    outputs = with_features(plain)
    probes = {"frozen": outputs, "early": outputs, "view": plain - view, "control": plain - control}
    for kind, logits in probes.items():
        window.record(kind, slots, logits)
    return window


def scored(window, own_statistics=False, **changes):
    found = weigh(window)._replace(**changes)
    return found._replace(score=SCORE(found, own_statistics))


def decide(window):
    return judge(scored(window), UNDECIDED, Options(False, False, True))


@SEEDS
def test_a_lean_that_survives_upside_down_is_found_and_taken_out(seed):
    window = window_of(seed, range(1, 10), shift=8, content_kept=0.4)
    centring = Centring(10, 256, 0, Clusters(6))
    centring.measure(window, 1, 1, all_rare=False)
    assert decide(window).centred and centring.offset.argmax() == 0
    (frozen,) = window.of("frozen")
    assert concentration(frozen - centring.offset.numpy()) < 0.05 < 0.5 < concentration(frozen)


@SEEDS
@pytest.mark.parametrize("classes", [[0], [0, 3], range(10)])
@pytest.mark.parametrize("content_kept", [0.4, 0.8, 1])
def test_a_lean_that_the_classes_make_is_left_even_for_textures(seed, classes, content_kept):
    assert not decide(window_of(seed, classes, 0, content_kept)).adapting


@SEEDS
def test_a_videos_frames_are_too_few_unrelated_images(seed):
    drift = np.random.default_rng(seed).normal(size=(128, BANDS)).cumsum(0)
    assert decide(window_of(seed, range(1, 10), 8, 0.4, drift)) == ONE_SCENE._replace(suspect=True)


@SEEDS
def test_a_change_is_found_where_it_is_and_nowhere_else(seed):
    run = np.random.default_rng(seed).normal(size=(256, BANDS))
    assert not change_point(run, 6)
    run[200 + seed :, 5:] += 4
    assert abs(change_point(run, 6) - 200 - seed) <= 2


@SEEDS
def test_the_window_holds_the_latest_images_in_order(seed):
    window, seen = Window(16, 2), 0
    for count in np.random.default_rng(seed).integers(1, 17, 20):
        numbers, seen = np.arange(seen, seen + count), seen + count
        window.record("frozen", window.admit(np.zeros((count, BANDS))), np.c_[numbers, -numbers])
        assert window.of("frozen")[0][:, 0].tolist() == list(range(max(0, seen - 16), seen))
        assert not len(window.of("frozen", "view")[0])


@pytest.mark.parametrize("asked", ["frozen", "early"])
@pytest.mark.parametrize("predicted", ["frozen", "early"])
def test_a_probe_is_held_against_the_logits_that_its_image_has(asked, predicted):
    window, logits = Window(8, 2), np.array([[1.0, -1], [-3, 3]])
    slots = window.admit(np.zeros((2, BANDS)))
    window.record(predicted, slots, logits)
    window.record("control", slots, logits / 2)
    np.testing.assert_array_equal(window.probed("control", asked), [logits, logits / 2])


def test_likeness_separates_mixed_domains():
    stream, model = stream_of("gaussian_noise", "blur", "contrast", count=600), digits()
    settings = EAGER | {"objective.thresholds.most_view_noise": 0}
    alike, blind = (
        lttta.adapt(model, overrides=settings | more) for more in ({}, {"statistics.width": 1e6})
    )
    assert error(alike, *stream) < error(blind, *stream) - 10


@SEEDS
def test_flatness_tells_sparse_detail_from_noise_of_the_same_power(seed):
    torch.manual_seed(seed)
    even, dead = 0.05 * torch.randn(8, 3, 32, 32), (torch.rand(8, 3, 32, 32) < 0.02) * 0.35
    images = 0.3 + torch.cat([even, dead, torch.zeros(8, 3, 32, 32)])
    window, found = Window(24, 2), []
    for flat in (0, flatness(images).numpy()):
        found.append(window.distances(window.admit(spectra(images).numpy(), flat))[:16, :16])
    without, distances = found
    assert without.max() < 1 and distances[:8, :8].max() < 1 < distances[:8, 8:].min()


def filtered(classes, noise, spectra=None, seed=0):
    """The errors of noisy logits before and after the filter, and whether it changed any."""
    random = torch.Generator().manual_seed(seed)
    logits = 4 * F.one_hot(classes, 10) + noise * torch.randn(len(classes), 10, generator=random)
    spectra = np.zeros((len(classes), BANDS), np.float32) if spectra is None else spectra
    after = torch.cat(
        list(map(ClassRuns(10), logits.split(20), np.split(spectra, len(classes) // 20)))
    )
    return *(int(z.argmax(1).ne(classes).sum()) for z in (logits, after)), not after.equal(logits)


@pytest.mark.parametrize("batch", [1, 5, 20])
def test_a_thrifty_filter_finds_runs_too_and_resumes_with_its_waiting_images(batch):
    classes, random = torch.arange(10).repeat_interleave(50), torch.Generator().manual_seed(0)
    logits = 4 * F.one_hot(classes, 10) + 2 * torch.randn(500, 10, generator=random)
    whole, resumed, found = ClassRuns(10, thrifty=True), ClassRuns(10, thrifty=True), []
    for piece in logits.split(batch):
        saved, resumed = copy.deepcopy(resumed.state_dict()), ClassRuns(10, thrifty=True)
        resumed.load_state_dict(saved)
        alike = np.zeros((batch, BANDS), np.float32)
        found.append(whole(piece, alike))
        assert torch.equal(found[-1], resumed(piece, alike))
    before, after = (z.argmax(1).ne(classes).sum() for z in (logits, torch.cat(found)))
    plain = ClassRuns(10)
    always = torch.cat([plain(piece, alike) for piece in logits.split(batch)])
    assert after <= always.argmax(1).ne(classes).sum() + 2 < before


@pytest.mark.parametrize("on_trial", [False, True])
@pytest.mark.parametrize(
    ("distance", "score", "adapts"), [(2, 5, True), (0.2, 5, False), (2, -9, False)]
)
def test_a_references_norms_stop_for_crowded_images_like_it(on_trial, distance, score, adapts):
    found = weigh(window_of(0, range(10), shift=8, content_kept=0.4))
    found = found._replace(score=score, reference_distance=distance)
    before = Decision("a shift", early=True, on_trial=on_trial)
    assert judge(found, before, Options(True, False, True, True)).adapting == adapts


@pytest.mark.parametrize(
    ("score", "crowding", "adapts"), [(-1, 0.005, True), (1, 0.03, False), (5, 0.03, True)]
)
def test_after_a_change_a_few_of_many_classes_need_the_full_margin(score, crowding, adapts):
    found = weigh(window_of(0, range(10), shift=8, content_kept=0.4))
    found = found._replace(classes=100, covers=False, images=32, centred_concentration=crowding)
    before = Decision("a shift", early=True, on_trial=True)
    assert judge(found._replace(score=score), before, ALL).adapting == adapts


@pytest.mark.parametrize("classes", [10, 30, 100])
def test_up_to_a_hundred_classes_do_not_narrow_the_margin(classes):
    found = weigh(window_of(0, range(10), shift=8, content_kept=0.4))
    found = found._replace(classes=classes, covers=classes < 40, images=40, score=1.5)
    assert judge(found, UNDECIDED, ALL).doubtful


@pytest.mark.parametrize(("blend", "score", "adapts"), [(1, 1, True), (0, 1, False), (0, 3, True)])
def test_after_a_change_steady_probes_need_more_than_even_odds_to_centre(blend, score, adapts):
    found = weigh(window_of(0, range(1, 10), shift=8, content_kept=0.4))
    found = found._replace(probes=12, images=12, survival=0.9, score=score)
    before = Decision("a shift", centred=True, on_trial=True)
    assert judge(found, before, Options(False, False, blend)).adapting == adapts


@SEEDS
@pytest.mark.parametrize(("revives", "averaged"), [(True, True), (False, False)])
def test_among_many_classes_a_view_that_undoes_the_shift_is_no_noise(seed, revives, averaged):
    random, window = np.random.default_rng(seed), Window(256, 500)
    slots, (logits, other) = (
        window.admit(random.normal(size=(32, BANDS))),
        random.normal(size=(2, 32, 500)),
    )
    view = logits + other if revives else 0.6 * logits + 0.8 * other
    for kind, each in {
        "frozen": logits,
        "early": logits,
        "view": logits - view,
        "control": other,
    }.items():
        window.record(kind, slots, each)
    found = weigh(window)
    assert (logits - view).std() > THRESHOLDS.most_view_noise
    assert (found.view_noise < THRESHOLDS.most_view_noise) == averaged


def test_runs_of_a_class_become_a_prior():
    before, after, _ = filtered(torch.arange(10).repeat_interleave(50), noise=2)
    assert after < before / 2


@SEEDS
@pytest.mark.parametrize("length", [2, 4, 10])
def test_short_runs_do_not_make_an_accurate_model_lag(seed, length):
    runs = torch.randint(10, (600 // length,), generator=torch.Generator().manual_seed(seed))
    before, after, _ = filtered(runs.repeat_interleave(length), noise=0.9, seed=seed)
    assert after <= before + 6


@SEEDS
def test_a_dominant_class_is_no_run(seed):
    rare = torch.rand(600, generator=torch.Generator().manual_seed(seed)) < 0.02
    assert not filtered(rare.long(), noise=1, seed=seed)[2]


@SEEDS
def test_a_bias_that_comes_with_a_domain_is_not_taken_for_runs(seed):
    random, domains = torch.Generator().manual_seed(seed), torch.arange(4).repeat_interleave(300)
    biased = torch.rand(1200, generator=random) < 0.6
    classes = torch.where(biased, domains, torch.randint(10, (1200,), generator=random))
    assert not filtered(classes, 2, 4.0 * domains[:, None].expand(-1, BANDS).float().numpy())[2]


@SEEDS
def test_statistics_that_only_stretch_or_scramble_one_class_are_no_evidence(seed):
    window = window_of(seed, [0], shift=0, content_kept=1)
    (frozen,) = window.of("frozen")
    stretched = (frozen - frozen.mean(0)) * 1.7
    for early in (stretched, np.random.default_rng(seed).permutation(stretched)):
        window.record("early", window.slots, with_features(early))
        found = scored(window, True, distance=1)
        assert found.restored > 0.7 and found.early_concentration < 0.02
        assert not judge(found, UNDECIDED, ALL).adapting


@SEEDS
def test_statistics_that_bring_the_classes_back_are_used_unless_the_reference_is_alike(seed):
    window = window_of(seed, range(10), shift=0, content_kept=1)
    (early,) = window.of("early")
    window.record("frozen", window.slots, with_features(early / 3 + 5 * np.eye(10)[0]))
    found = scored(window, True, distance=2)
    assert judge(found, UNDECIDED, ALL).late
    assert not judge(found._replace(reference_distance=0.2), UNDECIDED, ALL).adapting


@SEEDS
def test_a_few_images_of_other_classes_do_not_pass_for_many_classes(seed):
    pure, mostly = (window_of(seed, [0] * 200 + rare, 0, 1) for rare in ([], [1, 2, 3, 4, 5]))
    assert scored(mostly, True).score < scored(pure, True).score + 3 < THRESHOLDS.staying_score


@SEEDS
def test_the_score_does_not_depend_on_the_logits_scale_or_the_classes_order(seed):
    window = window_of(seed, range(1, 10), shift=8, content_kept=0.4)
    window.record("early", window.slots, with_features(window.of("frozen")[0] - np.eye(10)[0], 7.7))
    before = scored(window, True).score
    window.logits = 37 * window.logits[..., np.random.default_rng(seed).permutation(10)]
    window.features = window.features / 11
    assert scored(window, True).score == pytest.approx(before, abs=1e-3)


def test_to_leave_the_frozen_model_takes_a_higher_score_than_to_stay_away():
    found = weigh(window_of(0, range(1, 10), shift=8, content_kept=0.4))._replace(score=0)
    can, before = Options(False, False, True), Decision("", centred=True)
    assert not judge(found, UNDECIDED, can).adapting
    assert judge(found, before, can).adapting
    assert not judge(found._replace(score=-4), before, can).adapting


def test_a_score_near_the_threshold_asks_for_more_probes_until_it_is_sure():
    found = weigh(window_of(0, range(1, 10), shift=8, content_kept=0.4))._replace(score=1.7)
    few, many = (
        judge(found._replace(images=n), UNDECIDED, Options(False, False, True)) for n in (32, 100)
    )
    assert few.reason == WEIGHING.reason and not few.adapting and many.centred


@pytest.mark.parametrize("steady", [False, True])
def test_doubt_gets_more_probes_but_only_within_a_budget(steady):
    def passes(decision):
        schedule = Schedule(8, 256, steady, own_statistics=True)
        return [
            np.sum(schedule(batch, 0, decision)) / 32 for batch in np.arange(3200).reshape(-1, 32)
        ]

    calm, doubtful = passes(UNDECIDED), passes(WEIGHING)
    assert sum(doubtful[:4]) > sum(calm[:4]) and np.mean(doubtful) < 0.65


@pytest.mark.parametrize("batch", [1, 7, 32])
def test_steady_probes_rest_for_half_the_time_but_not_on_trial(batch):
    def probes(decision):
        schedule, numbers = Schedule(8, 256, True, own_statistics=True), np.arange(256, 704)
        return sum(schedule(b, 0, decision).controls.sum() for b in numbers.reshape(-1, batch))

    settled = Decision("a shift", early=True)
    assert 2 * probes(settled) == probes(settled._replace(on_trial=True)) == probes(UNDECIDED) == 56


@pytest.mark.parametrize("size", [(96, 96), (127, 200)])
def test_quick_spectra_are_close_to_whole_ones(size):
    images = torch.rand(8, 3, *size, generator=torch.Generator().manual_seed(0))
    images = F.avg_pool2d(images, 2, 1, 1)[:, :, 1:, 1:]
    for measure in (spectra, flatness):
        torch.testing.assert_close(*(measure(images, q).mean(0) for q in (0, 1)), atol=0.2, rtol=0)


@pytest.mark.parametrize("steady", [False, True])
def test_a_long_doubt_leaves_the_next_change_its_burst(steady):
    rested, tired = (Schedule(8, 256, steady, own_statistics=True) for _ in range(2))
    for batch in np.arange(960).reshape(-1, 32):
        tired(batch, 0, WEIGHING)
    for batch in np.arange(960, 1024).reshape(-1, 32):
        np.testing.assert_equal(*(each(batch, 960, UNDECIDED) for each in (rested, tired)))


@SEEDS
def test_a_noisy_score_does_not_cross_by_chance_on_a_long_stream(seed):
    """Each batch replaces an eighth of the window's probes."""
    found = weigh(window_of(0, range(1, 10), shift=8, content_kept=0.4))._replace(images=32)
    draws = np.random.default_rng(seed).normal(-2, THRESHOLDS.score_error / 2, 3000)
    scores, lasting = np.convolve(draws, np.ones(8) / 8, "valid"), Lasting(256, 12)
    pooled = [lasting(found._replace(score=s), 32 * (n + 1)) for n, s in enumerate(scores)][24:]
    decide = partial(judge, before=UNDECIDED, can=Options(False, False, True))
    assert scores[24:].max() > 1 and not any(decide(each).adapting for each in pooled)


@pytest.mark.parametrize(("score", "adapts"), [(3, False), (6, True)])
def test_only_a_very_high_score_outweighs_a_low_past(score, adapts):
    found = weigh(window_of(0, range(1, 10), shift=8, content_kept=0.4))
    found = found._replace(images=32, score=score, lasting_score=-8, windows=2)
    assert judge(found, UNDECIDED, Options(False, False, True)).adapting == adapts


@pytest.mark.parametrize(
    ("changes", "resumes"),
    [
        ({}, True),
        ({"score": -3}, False),
        ({"survival": 0.95}, False),
        ({"sameness": 0.3}, False),
        ({"frozen_concentration": 0.3}, False),
        ({"frozen_concentration": 0.3, "score": 0.5}, True),
    ],
)
def test_after_a_change_centring_needs_even_odds_or_a_collapse(changes, resumes):
    found = weigh(window_of(0, range(1, 10), shift=8, content_kept=0.4))
    found = found._replace(score=-1, survival=1.1)._replace(**changes)
    can, before = Options(False, False, True), Decision("", centred=True, on_trial=True)
    waiting = judge(found._replace(probes=5, images=5), judge(None, before, can), can)
    assert not waiting.adapting
    assert {judge(found, each, can).centred for each in (before, waiting)} == {resumes}
    assert not judge(found._replace(probes=5, images=5, windows=1.1), waiting, can).on_trial


@pytest.mark.parametrize("blend", [False, True])
@pytest.mark.parametrize("content", [0.6, 3])
def test_after_a_change_statistics_stay_only_above_even_odds(blend, content):
    found = weigh(window_of(0, [0], shift=0, content_kept=0.4))
    found = found._replace(images=32, change=1, benefit=1, content=content)
    can, proved = Options(True, False, blend), Decision("", early=True)
    low, high, sure = (
        judge(found._replace(score=score), proved._replace(on_trial=True), can)
        for score in (-1, 1, 5)
    )
    assert judge(found._replace(score=-1), proved, can).early and not low.adapting
    assert high.early and high.on_trial and sure.early and not sure.on_trial


def test_a_trial_ends_once_there_is_no_shift():
    found = weigh(window_of(0, range(10), shift=0, content_kept=0.4))._replace(score=0.5)
    assert not judge(found, Decision("", early=True, on_trial=True), ALL).on_trial


@SEEDS
def test_statistics_that_take_out_a_class_align_with_the_head_and_a_shifts_do_not(seed):
    window, found = window_of(seed, range(10), shift=4, content_kept=0.4), []
    (frozen,) = window.of("frozen")
    for style in (8, 4):
        window.record("early", window.slots, with_features(frozen - frozen.mean(0), style))
        found.append(weigh(window))
    of_class, of_shift = found
    assert of_class.alignment > of_shift.alignment + 1


def test_with_no_features_their_measures_are_unknown_and_the_score_is_not():
    window = window_of(0, range(1, 10), shift=8, content_kept=0.4)
    window.features[:] = 0
    for found in (scored(window), scored(window, True)):
        assert np.isnan([found.alignment, found.sameness]).all() and np.isfinite(found.score)


@SEEDS
@pytest.mark.parametrize("count", [32, 100])
@pytest.mark.parametrize("classes", [4, 10, 40])
def test_a_new_mix_is_found_even_for_a_weak_class_but_only_after_shuffled_ones(
    seed, count, classes
):
    random = np.random.default_rng(seed)
    mixed, lean = random.integers(classes, size=256), 9 * random.normal(size=classes)

    def found(labels, signal):
        noise = random.normal(size=(256, classes))
        return mix_changed(signal * np.eye(classes)[labels] + lean + noise, 6)

    one = np.zeros(count, int)
    assert found(np.r_[mixed[count:], one], 2.5) and not found(mixed, 9)
    assert not found(np.r_[mixed[:16].repeat(16)[count:], one], 9)


@SEEDS
def test_among_many_classes_a_new_lean_is_no_new_mix_unless_the_predictions_crowd(seed):
    random = np.random.default_rng(seed)
    logits, newer = random.normal(size=(256, 500)), np.arange(256)[:, None] >= 224
    assert not mix_changed(logits + newer * 1.5 * (random.random(500) < 0.3), 6)
    assert mix_changed(logits + newer * 5 * np.eye(500)[0], 6)


def test_the_score_is_pooled_over_as_many_images_at_any_batch_size():
    found, pooled = weigh(window_of(0, range(10), 8, 0.4)), []
    for step in (1, 8, 32):
        lasting = Lasting(256, 12)
        for seen in range(step, 513, step):
            last = lasting(found._replace(score=float(seen > 256)), seen)
        pooled += [(last.lasting_score, last.windows)]
    np.testing.assert_allclose(pooled, [(1 - 1 / np.e, 2)] * 3, rtol=0.01)


@pytest.mark.parametrize(("lasting", "stays"), [(-3, False), (4, True)])
def test_with_its_own_statistics_a_low_score_may_be_a_dip_but_not_a_new_domains(lasting, stays):
    found = weigh(window_of(0, range(10), shift=4, content_kept=0.4))
    found = found._replace(images=32, change=1, benefit=1, score=-3, lasting_score=lasting)
    assert judge(found, Decision("", True, True, balanced=True), ALL).adapting == stays


def test_a_high_score_from_before_a_change_counts_for_nothing():
    found, lasting = weigh(window_of(0, range(10), 8, 0.4)), Lasting(256, 12)
    for seen in range(32, 961, 32):
        long = lasting(found._replace(score=9), seen)
    lasting.changed_at = 960
    fresh = lasting(found._replace(score=1), 992)
    assert long.windows > 2 and (fresh.lasting_score, fresh.windows) == (1, 1)


@pytest.mark.parametrize("blend", [False, True])
def test_only_blended_statistics_go_on_while_a_change_awaits_its_evidence(blend):
    found = weigh(window_of(0, range(10), shift=4, content_kept=0.4))
    found = found._replace(probes=5, images=5, change=1, score=5)
    waiting = judge(found, Decision("", early=True, on_trial=True), Options(True, False, blend))
    assert waiting.early == blend and waiting.on_trial


@SEEDS
@pytest.mark.parametrize(("noise", "stays"), [(0.1, True), (1.5, False)])
def test_late_statistics_that_blur_the_classes_stop(seed, noise, stays):
    window = window_of(seed, range(10), shift=0, content_kept=0.4)
    (frozen,), random = window.of("frozen"), np.random.default_rng(seed)
    window.record("late", window.slots, frozen + noise * random.normal(size=frozen.shape))
    found = weigh(window)._replace(score=5, change=1, benefit=0.2)
    assert judge(found, Decision("", True, True, balanced=True), ALL).late == stays


@SEEDS
@pytest.mark.parametrize("harm", ["noise", "lean"])
def test_statistics_that_blur_the_classes_or_add_a_lean_are_not_used(seed, harm):
    window = window_of(seed, range(10), shift=0, content_kept=0.4)
    (frozen,), random = window.of("frozen"), np.random.default_rng(seed)
    early = frozen + random.normal(size=frozen.shape if harm == "noise" else 10) * 1.5
    window.record("early", window.slots, with_features(early))
    found = weigh(window)._replace(score=5)
    assert judge(found._replace(benefit=1), UNDECIDED, ALL).early
    for before in (UNDECIDED, Decision("", early=True, balanced=True)):
        assert judge(found, before, ALL) == NO_BENEFIT


@pytest.mark.parametrize(
    ("lean", "blend", "stays"), [(0.2, 0, False), (0.2, 1, True), (1, 0, True)]
)
def test_statistics_with_a_slight_shortfall_need_a_lean_or_a_blend_to_stay(lean, blend, stays):
    found = weigh(window_of(0, range(10), shift=0, content_kept=0.4))
    found = found._replace(score=5, change=1, restored=1, benefit=-0.1, lean=lean)
    before = Decision("", early=True, balanced=True)
    assert judge(found, before, Options(True, False, blend)).early == stays


@pytest.mark.parametrize(("lean", "used"), [(0.3, False), (0.7, True)])
def test_with_many_classes_a_clear_lean_stands_for_the_benefit(lean, used):
    found = weigh(window_of(0, range(10), shift=0, content_kept=0.4))
    found = found._replace(covers=False, score=5, change=1.2, benefit=-0.3, lean=lean)
    assert judge(found, UNDECIDED, ALL).early == used


@pytest.mark.parametrize(("early_lean", "stays"), [(0.3, True), (0.9, False)])
def test_unblended_statistics_that_leave_the_lean_stop(early_lean, stays):
    found = weigh(window_of(0, range(10), shift=0, content_kept=0.4))
    found = found._replace(lean=0.9, early_lean=early_lean, change=1.3, score=5, benefit=1)
    found, before = found._replace(covers=False), Decision("", early=True, balanced=True)
    assert judge(found, before, Options(True, False, False)).early == stays
    assert judge(found, before, Options(True, False, True)).early


def test_a_view_that_brings_the_classes_back_counts_towards_recovery():
    window = window_of(0, range(10), shift=4, content_kept=0.4)
    plain, (early,) = weigh(window).restored, window.of("early")
    for stretch, expected in ((1.5, 1.5), (0.5, 1)):
        window.record("view", window.slots, early * (1 - stretch))
        assert weigh(window).restored == pytest.approx(plain * expected, rel=0.03)


@pytest.mark.parametrize(("change", "early"), [(0.3, False), (0.5, True)])
def test_a_lean_is_centred_without_statistics_that_change_little(change, early):
    found = weigh(window_of(0, range(1, 10), shift=8, content_kept=0.4))
    decision = judge(found._replace(score=5, change=change, benefit=1), UNDECIDED, ALL)
    assert decision.centred and decision.early == early


def test_a_collapse_that_is_left_frozen_is_not_taken_for_a_run():
    collapsed, common = window_of(0, range(10), 6, content_kept=1), window_of(0, [0], 0, 0.4)
    left = judge(weigh(collapsed), UNDECIDED, Options(False, False, True))
    assert left.suspect and not left.adapting
    assert not decide(common).suspect


def test_spectra_do_not_depend_on_the_default_dtype():
    images, found = torch.rand(2, 3, 32, 32), []
    for dtype in (torch.float64, torch.float32):
        _rings.cache_clear()
        torch.set_default_dtype(dtype)
        found.append(spectra(images))
    np.testing.assert_array_equal(*found)


@SEEDS
def test_recolouring_brings_correlations_towards_the_references(seed):
    torch.manual_seed(seed)
    target, mixing = torch.eye(6), torch.eye(6) + 0.5 * torch.rand(6, 6)
    features = mixing @ torch.randn(64, 6, 100)
    layer = Recolouring(torch.zeros(6), target, views=1)
    torch.testing.assert_close(layer(features), features)
    layer.processes = Processes()
    before, after = (each.transpose(0, 1).flatten(1).cov() for each in (features, layer(features)))
    assert (after - target).norm() < (before - target).norm() / 5


@SEEDS
def test_repeats_that_barely_pass_for_runs_change_little(seed, monkeypatch):
    monkeypatch.setattr("lttta.auto.class_runs.DEVIATIONS", 1)
    runs, random = ClassRuns(7), torch.Generator().manual_seed(seed)
    for _ in range(40):
        classes = torch.multinomial(torch.arange(1.0, 8), 64, True, generator=random)
        logits = 4 * F.one_hot(classes, 7) + torch.randn(64, 7, generator=random)
        found = runs(logits, np.zeros((64, BANDS), np.float32))
        assert (found.argmax(1) != logits.argmax(1)).sum() <= 6


@SEEDS
@pytest.mark.parametrize("shift", [0, 8])
def test_half_the_classes_are_centred_only_if_that_spreads_them(seed, shift):
    found = weigh(window_of(seed, range(1, 6), shift, content_kept=0.4))
    found = found._replace(score=3, lean=max(found.lean, 0.5))
    assert judge(found, UNDECIDED, Options(False, False, True)).centred == bool(shift)


@pytest.mark.parametrize("blend", [False, True])
def test_with_no_blend_a_references_statistics_must_show_a_benefit_too(blend):
    found = weigh(window_of(0, range(10), shift=0, content_kept=0.4))
    found = found._replace(score=5, change=1, benefit=-0.4, reference_distance=2)
    assert judge(found, UNDECIDED, Options(True, False, blend, True)).early == blend


@pytest.mark.parametrize("probes", [4, 32])
@pytest.mark.parametrize("repeats", [False, True])
def test_statistics_never_go_on_into_a_still_scene_even_as_a_run(probes, repeats):
    found = weigh(window_of(0, range(10), shift=4, content_kept=0.4))._replace(score=5)
    found = found._replace(probes=probes, images=probes, repeats=repeats, change=1, benefit=1)
    before = Decision("", early=True, balanced=True)
    assert judge(found._replace(lean=2), before, ALL).early
    assert not judge(found._replace(lean=10), before, ALL).adapting


@SEEDS
@pytest.mark.parametrize("shift", [0, 8])
def test_a_lean_that_only_a_mix_of_classes_makes_leaves_the_medians_and_is_not_centred(seed, shift):
    found = weigh(window_of(seed, range(1, 4), shift, content_kept=0.4))._replace(score=9)
    before, can = Decision("", centred=True), Options(False, False, True)
    assert found.lean > 0.4 and judge(found, before, can).centred == bool(shift)


@pytest.mark.parametrize(("early_lean", "starts"), [(0.2, True), (0.9, False)])
def test_statistics_must_remove_the_lean_of_crowded_textures(early_lean, starts):
    found = weigh(window_of(0, [0], shift=0, content_kept=1))
    found = found._replace(score=5, change=1, benefit=1, early_lean=early_lean, content=0.6)
    assert judge(found, UNDECIDED, ALL).adapting == starts
