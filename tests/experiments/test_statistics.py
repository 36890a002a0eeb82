import numpy as np
import pytest

from shiftrl.experiments import statistics


def test_the_interquartile_mean_ignores_the_outer_quarters():
    centre, low, high = statistics.interquartile_mean(np.array([-900, 0, 1, 2, 3, 6, 7, 500.0]))
    assert centre == 3
    assert low < centre < high


def test_equal_returns_have_an_interval_of_no_width():
    assert statistics.interquartile_mean(np.full(5, 3000.0)) == (3000, 3000, 3000)


def test_intervals_cover_the_truth_about_as_often_as_they_say():
    samples = np.random.default_rng(0).normal(size=(200, 20))
    covered = [low < 0 < high for _, low, high in map(statistics.interquartile_mean, samples)]
    assert 0.89 <= np.mean(covered) <= 0.99


@pytest.mark.parametrize(
    ("gaps", "expected"),
    [
        ([1, 2, 3, 4, 5], None),
        ([1, 2, 3, 4, 5, 6], 1),  # p = 2/64
        ([-1, -2, -3, -4, -5, -6], -1),
        ([-1, 2, 3, 4, 5, 6], 0),  # p = 4/64
        ([0] * 10, 0),
        ([*range(1, 20), -1000], 1),  # The ranks decide, and not the mean.
    ],
)
def test_wilcoxon_marks(gaps, expected):
    reference = {seed: 100.0 * seed for seed in range(30)}
    returns = {seed: reference[seed] + gap for seed, gap in reversed(list(enumerate(gaps)))}
    assert statistics.compare(returns, reference) == expected


def test_the_gap_is_given_only_where_there_is_one():
    noise = np.array([-1.0, 0.0, 1.0])
    assert statistics.gap_closed(noise - 20, noise - 100, noise) == pytest.approx(0.8)
    assert statistics.gap_closed(noise, noise - 0.5, noise) is None
    assert statistics.gap_closed(*np.full((3, 3), 3000.0)) is None
