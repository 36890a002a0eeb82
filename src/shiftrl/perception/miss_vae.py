"""The multi-model structured sequential VAE of Huang et al. (2022): its settings and its fit."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from shiftrl._compilation import entry_point
from shiftrl._errors import InputError
from shiftrl._storage import stored
from shiftrl.control.sensors import Reframe
from shiftrl.data.spaces import Actions, DiscreteActions, Images, read_action_space
from shiftrl.data.trajectories import Trajectories
from shiftrl.perception import objective
from shiftrl.perception.encoders import ENCODERS
from shiftrl.perception.encoders.base import Encoder, ShrinkingEncoder
from shiftrl.perception.encoders.search import Found, Search
from shiftrl.perception.objective import Model, Steps
from shiftrl.perception.pixels import PixelStateEstimator, state_names
from shiftrl.perception.posterior import Evidence, recurrent_posterior, window_posterior
from shiftrl.perception.prior import untrained_prior
from shiftrl.perception.record import Record, action_features

FEWEST_TRANSITIONS = 100
MOST_TRAINING_STEPS = 20_000
MOST_TRAINING_BYTES = 256 * 2**20

_FACTORS = 2
_REMEMBERED_FITS = 16
_LATEST_FITS: dict[tuple, PixelStateEstimator] = {}


@final
@stored("miss-vae")
@dataclass(frozen=True, kw_only=True)
class MiSSVAE:
    """Learns a latent state from the frames of several domains.

    Attributes:
        encoder: "objects" for a few things that move over a still background, "sprites" if
            they are tiny, "patches" for any other scene, or "auto".
        posterior: "window" filters the last few frames and actions. "recurrent" is the paper's:
            a GRU that also reads rewards and theta, with a learned variance, and sampled.
        resolution: Larger frames are averaged down until no side exceeds this.
        history: How many frames the window posterior reads.
        most_objects: The most objects that the object or sprite encoder looks for.
        restarts: Attempts at each number of objects. Held-out frames choose between them.
        code_size: The most dimensions in the patch encoder's code.
        updates: Gradient steps of the joint training.
        prediction_weight: Of the prior's forecasts in the loss, where reconstruction has 1.
        sparsity_weight: Likewise of the penalty on the masks.
    """

    encoder: str = "auto"
    posterior: Literal["window", "recurrent"] = "window"
    resolution: int = 64
    history: int = 6
    most_objects: int = 6
    restarts: int = 4
    code_size: int = 8
    updates: int = 1000
    learning_rate: float = 6e-3
    prediction_weight: float = 0.3
    sparsity_weight: float = 0.01

    def __post_init__(self) -> None:
        choices = {"encoder": ("auto", *ENCODERS), "posterior": ("window", "recurrent")}
        for name, allowed in choices.items():
            if getattr(self, name) not in allowed:
                raise InputError(f"{name} must be one of {allowed}, got {getattr(self, name)!r}")
        limits = {
            "resolution": (16, 256),
            "history": (2, objective.WINDOW),
            "most_objects": (1, 16),
            "restarts": (1, 100),
            "code_size": (1, 64),
            "updates": (10, 1_000_000),
        }
        for name, (least, most) in limits.items():
            value = getattr(self, name)
            if not isinstance(value, int) or not least <= value <= most:
                raise InputError(f"{name} must be an integer from {least} to {most}, got {value!r}")
        for name in objective.Settings._fields:
            if not 0 <= (value := getattr(self, name)) < math.inf:
                raise InputError(f"{name} must be finite and not negative, got {value!r}")

    @entry_point
    def fit(self, data: Mapping[str, Trajectories], seed: int) -> PixelStateEstimator:
        """Find an encoder, then train it with the posterior, the prior and theta.

        The latest fits are remembered, so methods that are compared on one seed share theirs.
        """
        images, actions = _spaces(data)
        task = self, seed, images, actions, _digest(data)
        if task not in _LATEST_FITS:
            _LATEST_FITS[task] = self._fit(data, seed, images, actions)
        estimator = _LATEST_FITS[task]
        for outdated in list(_LATEST_FITS)[:-_REMEMBERED_FITS]:
            del _LATEST_FITS[outdated]
        return estimator

    def _fit(
        self, data: Mapping[str, Trajectories], seed: int, images: Images, actions: Actions
    ) -> PixelStateEstimator:
        encoder_key, posterior_key, prior_key, train_key = jax.random.split(jax.random.key(seed), 4)

        # The encoder and decoder, and each domain's theta_o.
        settings = self.resolution, self.most_objects, self.restarts, self.code_size
        seen = [Record.of(part) for part in data.values()]
        search = Search(seen, actions, encoder_key, *settings, insist=self.encoder != "auto")
        encoder, appearances = self._discover(search)
        upright, registration = None, None
        if isinstance(encoder, ShrinkingEncoder):
            upright, registration = Reframe.of(images.shape[:2]), search.registered[0]
        records = search.upright if upright else search.seen_through(appearances)

        # The posterior, q(s | the frames and actions so far).
        steps = _read(encoder, appearances, records, actions)
        rewards = steps.reward[~steps.first]
        reward_scale = np.array([rewards.mean(), rewards.std() or 1], np.float32)
        steps = steps._replace(reward=(steps.reward - reward_scale[0]) / reward_scale[1])
        encoded = jax.device_get(_encode_all(encoder, objective.padded(steps.readings)))
        codes, in_view = (rows[: len(steps.first)] for rows in encoded)
        evidence = Evidence(codes, in_view, steps.action, steps.reward, steps.first)
        window = window_posterior(evidence, encoder.jump_sizes(), lags=self.history - 1)
        recurrent = self.posterior == "recurrent"
        posterior = (
            recurrent_posterior(window, factors=_FACTORS, key=posterior_key)
            if recurrent
            else window
        )

        # The masked prior, p(s' | s, a, theta), and then all of them together.
        prior = untrained_prior(
            posterior, codes=codes.shape[1], actions=actions.count, factors=_FACTORS, key=prior_key
        )
        factors = np.random.default_rng(seed).normal(0, 0.1, (len(records), _FACTORS))
        model = Model(encoder, posterior, prior, jnp.asarray(np.float32(factors)))
        tuning = objective.Settings(
            self.learning_rate, self.prediction_weight, self.sparsity_weight
        )
        model, loss = objective.train(model, steps, tuning, updates=self.updates, key=train_key)
        scores = jnp.asarray(reward_scale), jnp.asarray(np.float32(loss))
        names, parts = state_names(encoder, posterior, actions), model[:3]
        return PixelStateEstimator(names, *parts, *scores, images, actions, upright, registration)

    def _discover(self, search: Search) -> Found:
        for name in [self.encoder] if search.insist else ENCODERS:
            if found := ENCODERS[name](search):
                return found
        kind = self.encoder.removesuffix("s")
        raise InputError(f'no moving {kind} was found in the frames; try encoder="patches"')


def _digest(data: Mapping[str, Trajectories]) -> bytes:
    digest = hashlib.sha256()
    for part in data.values():
        frames = part.observations, part.next_observations
        for column in (*frames, part.actions, part.rewards, part.terminations, part.episode_starts):
            digest.update(b"none" if column is None else np.ascontiguousarray(column).data)
    return digest.digest()


def _spaces(data: Mapping[str, Trajectories]) -> tuple[Images, Actions]:
    """The frames and the actions that all the domains share."""
    first_name, first = next(iter(data.items()))
    shape = first.observations.shape[1:]
    for name, part in data.items():
        if not part.has_images or part.observations.shape[3:] not in ((), (1,), (3,)):
            raise InputError(f"domain {name!r} needs grey or RGB frames of uint8, channels last")
        if part.observations.shape[3:] != shape[2:]:
            raise InputError(
                f"domain {name!r} has frames of shape {part.observations.shape[1:]}, "
                f"but {first_name!r} has {shape}; only height and width may differ"
            )
        if len(part) < FEWEST_TRANSITIONS:
            raise InputError(
                f"domain {name!r} has {len(part)} transitions; "
                f"learning to see needs at least {FEWEST_TRANSITIONS} from each"
            )
    spaces = [part.action_space for part in data.values() if part.action_space is not None]
    if spaces:
        return Images(shape), read_action_space(spaces[0])
    taken = np.concatenate([part.actions for part in data.values()])
    if taken.size != len(taken) or np.any(taken != np.round(taken)):
        raise InputError("a log of frames with continuous actions needs its action_space")
    return Images(shape), DiscreteActions((int(np.ptp(taken)) + 1,), (int(taken.min()),))


def _read(
    encoder: Encoder, appearances: Sequence[PyTree], records: Sequence[Record], actions: Actions
) -> Steps:
    """As many steps of each domain as memory allows, with their frames read once and for all."""
    one = jax.eval_shape(_read_all, encoder, records[0].frames(np.arange(1)), appearances[0])
    size = sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(one))
    most = min(MOST_TRAINING_STEPS, MOST_TRAINING_BYTES // size) // len(records)
    parts = []
    for domain, (whole, appearance) in enumerate(zip(records, appearances, strict=True)):
        record = whole.thinned(most)
        taken, rewards = record.actions(actions), record.rewards
        features = action_features(actions, taken) * ~record.first[:, None]
        columns = features, rewards, record.first, record.terminations, np.full(len(record), domain)
        for at, frames in record.chunks():
            readings = _read_all(encoder, frames, appearance)
            part = Steps(readings, *(rows[at] for rows in columns))
            count = at[-1] - at[0] + 1
            parts.append(jax.tree.map(lambda rows, count=count: np.asarray(rows)[:count], part))
    return jax.tree.map(lambda *rows: np.concatenate(rows), *parts)


@jax.jit
def _read_all(encoder: Encoder, frames: jax.Array, appearance: PyTree) -> PyTree:
    return jax.vmap(encoder.see, (0, None))(frames, appearance)


@jax.jit
def _encode_all(encoder: Encoder, readings: PyTree) -> tuple[jax.Array, jax.Array]:
    return jax.lax.map(encoder.encode, readings, batch_size=256)
