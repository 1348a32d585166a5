"""Layers, distributions and optimisers against closed forms."""

import math
from statistics import NormalDist

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from minidreamer import nn
from minidreamer.autograd import Generator, Tensor, Variable, grad
from minidreamer.behavior.returns import lambda_returns, replay_returns
from minidreamer.compiler import jit

SAMPLES = 200_000


@pytest.fixture
def noise():
    return Generator(0).next()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_normal_draws_have_the_normal_quantiles(noise):
    fractions = [0.001, 0.1, 0.3, 0.5, 0.9, 0.999]
    expected = [NormalDist().inv_cdf(fraction) for fraction in fractions]
    np.testing.assert_allclose(
        np.quantile(noise.normal((SAMPLES,)), fractions), expected, atol=0.05
    )


def test_draws_steps_and_seeds_are_uncorrelated(noise):
    later = Generator(0)
    later.next()
    draws = [
        n.uniform((SAMPLES,)).numpy() for n in (noise, noise, later.next(), Generator(1).next())
    ]
    correlations = np.corrcoef([*draws, np.roll(draws[0], 1)])
    np.testing.assert_allclose(correlations, np.eye(5), atol=0.01)


def test_the_counter_carries():
    generator = Generator(0)
    generator.counter.assign(np.array([2**24 - 1, 5]))
    generator.next()
    assert generator.counter.numpy().tolist() == [0, 6]


def test_categorical_samples_follow_the_mixed_probabilities(noise):
    logits = Tensor(np.tile(np.log([0.7, 0.3, 1e-30]), (SAMPLES, 1)))
    samples = nn.Categorical.from_logits(logits, unimix=0.3).sample(noise)
    assert (samples.numpy().sum(-1) == 1).all()
    np.testing.assert_allclose(samples.mean(0), [0.59, 0.31, 0.1], atol=0.005)
    np.testing.assert_allclose(grad(samples[0, 0], logits)[0], [0.147, -0.147, 0], atol=1e-6)


def test_divergences_and_entropies_are_expected_log_probabilities(noise, rng):
    def rows(*values):
        return Tensor(np.tile(values, (SAMPLES, 1)))

    gaussians = nn.Gaussian(rows(0, 1), rows(1, 0.5)), nn.Gaussian(rows(1, 1), rows(2, 1))
    choices = nn.Categorical.from_logits(rows(0, 1, 2)), nn.Categorical.from_logits(rows(1, 0, 0))
    for p, q in (gaussians, choices):
        x = p.sample(noise)
        assert float(p.entropy()[0]) == pytest.approx(-float(p.log_prob(x).mean()), abs=0.01)
        assert float(p.kl(q)[0]) == pytest.approx(
            float((p.log_prob(x) - q.log_prob(x)).mean()), abs=0.01
        )


def test_the_squashed_density_integrates_to_one_and_survives_saturation():
    squashed = nn.TanhGaussian(nn.Gaussian(Tensor([0.3]), Tensor([0.6])))
    actions = np.linspace(-1, 1, 20_001)[1:-1]
    density = np.exp(squashed.log_prob(Tensor(np.arctanh(actions)[:, None])).numpy())
    assert np.trapezoid(density, actions) == pytest.approx(1, abs=1e-4)
    assert math.isfinite(squashed.log_prob(Tensor([50])))


def test_bernoulli_log_probability():
    log_probs = nn.Bernoulli(Tensor([math.log(3), math.log(3), -100])).log_prob(Tensor([1, 0, 1]))
    np.testing.assert_allclose(log_probs, [math.log(0.75), math.log(0.25), -100], rtol=1e-6)


@pytest.mark.parametrize("run", [lambda function: function, jit])
def test_a_uniform_two_hot_has_mean_zero(run):
    assert float(run(lambda logits: nn.TwoHot(logits).mean)(Tensor(np.zeros(255)))) == 0


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.floats(-1e8, 1e8, width=32))
def test_two_hot_encoding_keeps_the_number(number):
    weights = nn.TwoHot(Tensor(np.zeros(255))).encode(Tensor(number)).numpy()
    assert weights.sum() == pytest.approx(1, abs=1e-5)
    assert (weights > 1e-5).sum() <= 2
    mean = nn.TwoHot(Tensor(np.log(weights.astype(float) + 1e-30))).mean
    assert float(mean) == pytest.approx(number, rel=1e-4, abs=1e-5)


def test_a_fitted_histogram_has_the_target_as_its_mean():
    logits = Variable(np.zeros((2, 51)))
    optimizer, targets = nn.AdamW([logits], rate=0.3), Tensor([-2.34, 6.78])
    histogram = nn.Histogram(logits, Tensor(-5), Tensor(10))
    step = jit(lambda: optimizer.step(grad(-histogram.log_prob(targets).sum(), [logits])))
    for _ in range(1000):
        step()
    np.testing.assert_allclose(histogram.mean, targets, atol=0.02)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(1, 3000), st.sampled_from([1, 1e9]), st.sampled_from([0, 6]))
def test_quantiles_match_numpy_despite_outliers_and_ties(size, outlier, decimals):
    x = np.random.default_rng(size).normal(size=size).round(decimals).astype(np.float32)
    x[0] *= outlier
    expected = np.quantile(x, [0.05, 0.95])
    np.testing.assert_allclose(
        nn.quantiles(Tensor(x), [0.05, 0.95]), expected, rtol=1e-5, atol=1e-5
    )


def test_block_linear_is_a_block_diagonal_matrix(rng):
    layer, x, matrix = nn.BlockLinear(4, 6, 2, rng), rng.normal(size=(5, 4)), np.zeros((4, 6))
    matrix[:2, :3], matrix[2:, 3:] = layer.weight.numpy()
    np.testing.assert_allclose(layer(Tensor(x)), x @ matrix, atol=1e-6)


def test_norms(rng):
    x = 5 * rng.normal(size=(3, 50)) + 2
    rms = np.sqrt((x**2).mean(-1, keepdims=True))
    np.testing.assert_allclose(nn.RMSNorm(50)(Tensor(x)), x / rms, atol=1e-4)
    standard = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)
    np.testing.assert_allclose(nn.LayerNorm(50)(Tensor(x)), standard, atol=1e-4)


def test_the_standardizer_takes_any_scale(rng):
    standardizer = nn.Standardizer(4)
    x = Tensor(rng.normal(size=(500, 4)) * [1e-6, 1e6, 0, 0] + [0, 5e6, 8.3, 0])
    standardizer.update(x)
    np.testing.assert_allclose(standardizer(x).numpy().std(0), [1, 1, 0, 0], atol=0.01)
    assert np.abs(standardizer(x).numpy().mean(0)).max() < 0.1


@pytest.mark.parametrize("kind", [nn.AdamW, nn.LaProp])
def test_optimisers_follow_their_equations(kind, rng):
    expected = rng.normal(size=(3, 2))
    weight, mean, square = Variable(expected), 0, 0
    optimizer = kind([weight], rate=0.1, betas=(0.8, 0.9), clip=0.5, weight_decay=0.2)
    for t in range(1, 6):
        gradient = rng.normal(size=(3, 2)) * 10.0 ** (t - 3)
        optimizer.step([Tensor(gradient)])
        limit = 0.5 * (np.linalg.norm(expected) if kind is nn.LaProp else 1)
        gradient *= min(1, limit / np.linalg.norm(gradient))
        square = 0.9 * square + 0.1 * gradient**2
        size = np.sqrt(square / (1 - 0.9**t))
        mean = 0.8 * mean + 0.2 * (gradient / size if kind is nn.LaProp else gradient)
        direction = mean / (1 - 0.8**t) / (1 if kind is nn.LaProp else size)
        expected = expected - 0.1 * (direction + 0.2 * expected)
    np.testing.assert_allclose(weight, expected, atol=1e-5)


def test_lambda_returns_by_hand():
    rewards, discounts, values = Tensor([1, 2, 3]), Tensor([0.5, 0.5, 0]), Tensor([10, 20, 30])
    returns = lambda_returns(rewards, discounts, values, Tensor([0.5] * 3))
    np.testing.assert_allclose(returns, [1 + 0.25 * 10 + 0.25 * 7.75, 2 + 0.25 * 20 + 0.25 * 3, 3])


@pytest.mark.parametrize(("discount_at_end", "expected"), [(0.5, 1 + 0.5 * 20), (0, 1)])
def test_a_time_limit_bootstraps_a_termination_does_not_and_neither_crosses(
    discount_at_end, expected
):
    rewards, discounts = Tensor([0, 1, 0, 1000]), Tensor([0.5, discount_at_end, 0.5, 0.5])
    first, values = Tensor([1, 0, 1, 0]), Tensor([10, 20, 3000, 4000])
    returns, within = replay_returns(rewards, discounts, first, values, mix=0.9)
    assert float(returns[0]) == expected
    assert within.numpy().tolist() == [1, 0, 1]
