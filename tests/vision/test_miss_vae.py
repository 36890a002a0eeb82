import gymnasium
import jax
import numpy as np
import pytest

import shiftrl
from shiftrl import _storage
from shiftrl._errors import InputError
from shiftrl.control.features import Step
from shiftrl.control.sensors import sensed
from shiftrl.envs import cartpole, cartpole_pixels
from shiftrl.methods.dataset import Dataset
from shiftrl.perception import miss_vae
from shiftrl.perception.encoders.patches import PatchEncoder
from shiftrl.perception.imagery import replay
from shiftrl.perception.miss_vae import MiSSVAE

QUICK = MiSSVAE(updates=200, most_objects=3, restarts=2)


def watched(steps, seed, **physics):
    """The same random play as frames and as true states."""
    envs = cartpole_pixels.make(**physics), cartpole.make(**physics)
    return [shiftrl.collect(env, steps, seed) for env in envs]


def r_squared(states, truth):
    inputs = np.column_stack([states, np.ones(len(states))])
    half = len(inputs) // 2
    errors = inputs[half:] @ np.linalg.lstsq(inputs[:half], truth[:half])[0] - truth[half:]
    return 1 - np.mean(errors**2, axis=0) / truth[half:].var(0)


def recoloured(data, change):
    frames = change(data.observations), change(data.next_observations)
    return shiftrl.Trajectories(frames[0], data.actions, data.rewards, frames[1], data.terminations)


@pytest.fixture(scope="module")
def sources():
    return {f"gravity {g}": watched(700, g, gravity=g)[0] for g in (5, 40)}


@pytest.fixture(scope="module")
def estimator(sources):
    return QUICK.fit(sources, seed=0)


@pytest.fixture(scope="module")
def target():
    return watched(300, 1, gravity=20)


def test_the_state_holds_cartpoles_four_numbers(estimator, target):
    frames, truth = target
    states = estimator.states(frames, estimator.calibrate(frames[:50]))
    assert states.names[:2] == ("object0_x", "object1_x_from_0")
    scores = r_squared(states.observations, truth.observations[~truth.episode_starts])
    assert (scores > [0.99, 0.95, 0.99, 0.95]).all()


def test_a_policy_balances_a_new_pole_from_pixels(estimator):
    def pole(gravity):
        family = "shiftrl/CartpolePixels-v0"
        return lambda: gymnasium.make(family, gravity=gravity, max_episode_steps=150)

    agent = shiftrl.AdaRL(perception=estimator, samples=12_000, imagination=0.0, members=1)
    policy = agent.fit({"light": pole(5), "heavy": pole(40)}).adapt(pole(20))
    assert shiftrl.evaluate(policy, pole(20)).mean > 120  # Random actions last about 35 steps.


def test_the_priors_theta_puts_a_new_gravity_between_the_sources(estimator, sources, target):
    light, middle, heavy = (
        np.asarray(estimator.dynamics_factors(data[:50], estimator.calibrate(data[:50])))
        for data in (sources["gravity 5"], target[0], sources["gravity 40"])
    )
    assert 0.2 < (middle - light) @ (heavy - light) / np.sum((heavy - light) ** 2) < 0.7


def test_the_angle_moves_the_pole_and_not_the_cart(estimator):
    assert ("object1_x_from_0", "object1") in estimator.observation_edges
    assert ("object1_x_from_0", "object0") not in estimator.observation_edges


@pytest.mark.parametrize(
    "change", [np.invert, lambda frames: (frames[..., ::-1] * [0.5, 0.9, 0.7]).astype(np.uint8)]
)
def test_new_colours_go_to_theta_o_and_leave_the_state_alone(estimator, target, change):
    plain, changed = target[0][:50], recoloured(target[0][:50], change)
    before, after = (estimator.states(data, estimator.calibrate(data)) for data in (plain, changed))
    np.testing.assert_allclose(after.observations[:, :2], before.observations[:, :2], atol=0.15)


def test_stepping_gives_the_states_of_the_whole_log(estimator, target):
    data = target[0][:100]
    factors, step = estimator.calibrate(data), jax.jit(type(estimator).__call__)
    memory, seen = estimator.blank(), []
    previous = np.roll(data.actions, 1).astype(np.int32)
    for frame, action, first in zip(data.observations, previous, data.episode_starts, strict=True):
        memory, state = step(estimator, memory, Step(frame, action, np.float32(1), first), factors)
        seen.append(state)
    expected = estimator.states(data, factors).observations
    np.testing.assert_allclose(np.array(seen)[~data.episode_starts], expected, atol=1e-3)


def test_reconstructions_and_predictions_beat_the_mean_frame(estimator, target):
    data = target[0][:50]
    seen, reconstructed, predicted = replay(estimator, data, estimator.calibrate(data), steps=6)
    baseline = np.mean((seen - target[0].observations.mean(0) / 255) ** 2)
    assert np.mean((seen - reconstructed) ** 2) < 0.6 * baseline
    assert np.mean((seen - predicted) ** 2) < 0.6 * baseline


def test_a_refit_and_a_reload_see_the_same(estimator, sources, target, tmp_path):
    assert QUICK.fit(sources, seed=0) is estimator
    miss_vae._LATEST_FITS.clear()
    _storage.save(QUICK.fit(sources, seed=0), tmp_path / "estimator")
    data = target[0][:50]
    first, second = (
        one.states(data, one.calibrate(data))
        for one in (estimator, _storage.load(tmp_path / "estimator"))
    )
    np.testing.assert_array_equal(first.observations, second.observations)


@pytest.mark.parametrize("change", [lambda f: f[..., 0], lambda f: f / 255])
def test_frames_of_another_type_are_refused(estimator, target, change):
    with pytest.raises(InputError, match=r"expected uint8 images of shape \(32, 32, 3\)"):
        estimator.calibrate(recoloured(target[0][:10], change))


def test_frames_of_another_size_give_the_same_states(estimator, target):
    usual = recoloured(target[0][:50], np.asarray)
    doubled = recoloured(usual, lambda frames: frames.repeat(2, 1).repeat(2, 2))
    first, second = (estimator.states(data, estimator.calibrate(data)) for data in (usual, doubled))
    np.testing.assert_array_equal(first.observations, second.observations)


@pytest.mark.parametrize("quarters", [1, 2, 3])
def test_turned_frames_give_the_same_states(estimator, target, quarters):
    usual = recoloured(target[0][:50], np.asarray)
    turned = recoloured(usual, lambda frames: np.rot90(frames, -quarters, (1, 2)))
    factors = estimator.calibrate(turned)
    assert (factors.reframe.degrees, estimator.doubt(factors)) == (90 * quarters, None)
    expected = estimator.states(usual, estimator.calibrate(usual))
    np.testing.assert_array_equal(
        estimator.states(turned, factors).observations, expected.observations
    )

    # What a policy records has been turned back already, and must not be turned twice.
    seen = Dataset(None, estimator, {"turned": factors}, {"turned": expected}, None, None, {})
    both = seen.extended({"turned": sensed(turned, factors)}).states["turned"].observations
    np.testing.assert_array_equal(both[len(expected) :], expected.observations)


def test_only_frames_that_lost_detail_are_blurred(estimator, target):
    usual = target[0][:50]
    halved = recoloured(usual, lambda frames: frames[:, ::2, ::2])
    assert estimator.blur(estimator.calibrate(usual)).max() < 0.01
    assert (estimator.blur(estimator.calibrate(halved))[:4] > 0.1).all()


def test_sources_that_cannot_teach_are_refused(sources):
    data = sources["gravity 5"]
    with pytest.raises(InputError, match="'short' has 20 transitions"):
        QUICK.fit({"long": data, "short": data[:20]}, seed=0)
    with pytest.raises(InputError, match="'grey' has frames of shape"):
        QUICK.fit({"colour": data, "grey": recoloured(data, lambda f: f[..., 0])}, seed=0)
    blank = recoloured(data, np.zeros_like)
    with pytest.raises(InputError, match="never change"):
        QUICK.fit({"one": blank, "two": blank}, seed=0)


@pytest.mark.parametrize(
    "wrong", [{"encoder": "cnn"}, {"history": 1}, {"updates": 1e3}, {"learning_rate": -1}]
)
def test_bad_settings_are_named(wrong):
    with pytest.raises(InputError, match=next(iter(wrong))):
        MiSSVAE(**wrong)


class Waves(gymnasium.Env):
    """The whole picture slides under a continuous push, so there is no background."""

    observation_space = gymnasium.spaces.Box(0, 255, (12, 20), np.uint8)
    action_space = gymnasium.spaces.Box(-2, 2, (1,))

    def __init__(self, gain, brightness=1.0):
        self.gain, self.brightness, self.visited = gain, brightness, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.phase, self.speed, self.time = self.np_random.uniform(-0.7, 0.7), 0.0, 0
        return self.picture(), {}

    def step(self, action):
        self.speed = 0.8 * self.speed + 0.02 * self.gain * action[0]
        self.phase, self.time = self.phase + self.speed, self.time + 1
        self.visited.append((self.phase, self.speed))
        return self.picture(), -abs(self.phase), False, self.time == 20, {}

    def picture(self):
        y, x = np.mgrid[:12, :20]
        return (self.brightness * (128 + 100 * np.sin(x / 3 + y / 5 + self.phase))).astype(np.uint8)


def test_a_scene_with_no_background_gets_patches_and_the_papers_posterior_learns_it():
    sources = {str(gain): shiftrl.collect(Waves(gain), 600, seed=gain + 1) for gain in (-1, 1)}
    estimator = MiSSVAE(posterior="recurrent", updates=200).fit(sources, seed=0)
    assert isinstance(estimator.encoder, PatchEncoder)

    dim = Waves(1, brightness=0.6)
    data = shiftrl.collect(dim, 200, seed=9)
    factors = estimator.calibrate(data[:50])
    assert np.asarray(factors.appearance.gain) == pytest.approx([0.6], abs=0.05)
    truth = np.array(dim.visited)[~data.episode_starts]
    assert (r_squared(estimator.states(data, factors).next_observations, truth) > [0.95, 0.8]).all()
    same, opposite = (estimator.calibrate(sources[name][:50]).dynamics for name in ("1", "-1"))
    assert np.linalg.norm(factors.dynamics - same) < np.linalg.norm(factors.dynamics - opposite)
