"""Changes to how any image environment looks: orientation, size, colour and noise.

They take grey or RGB frames of uint8, channels last, and each costs far less than an Atari step.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, final

import gymnasium
import numpy as np
from gymnasium.utils import RecordConstructorArgs

from shiftrl._errors import InputError
from shiftrl.data.resampling import Resampler, area_weights, turn_weights, turned_size
from shiftrl.data.spaces import SMALLEST_IMAGE_SIDE, is_image

_NOISE_OFFSETS = 2**20


class _FrameWrapper(gymnasium.ObservationWrapper, RecordConstructorArgs):
    def __init__(self, env: gymnasium.Env, **settings: Any) -> None:
        RecordConstructorArgs.__init__(self, **settings)
        gymnasium.ObservationWrapper.__init__(self, env)
        space = env.observation_space
        if not isinstance(space, gymnasium.spaces.Box) or not is_image(space.shape, space.dtype):
            raise InputError(f"{type(self).__name__} needs frames of uint8, got {space}")
        self._shape = space.shape
        self._produces(space.shape[:2])

    def _produces(self, size: Sequence[int]) -> None:
        self.observation_space = gymnasium.spaces.Box(0, 255, (*size, *self._shape[2:]), np.uint8)


@final
class Rotate(_FrameWrapper):
    """Turns frames clockwise by `degrees`. The frame grows to hold all of the picture."""

    def __init__(self, env: gymnasium.Env, degrees: float) -> None:
        super().__init__(env, degrees=degrees)
        if not math.isfinite(degrees):
            raise InputError(f"degrees must be a finite number, got {degrees}")
        size = turned_size(self._shape[:2], degrees)
        weights = turn_weights(self._shape[:2], degrees, size)
        self._resample = Resampler(weights, self._shape, size)
        self._produces(size)

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return self._resample(observation)


@final
class Shrink(_FrameWrapper):
    """Divides the frames' area by `factor`. Each new pixel is the mean of what it covers."""

    def __init__(self, env: gymnasium.Env, factor: float) -> None:
        super().__init__(env, factor=factor)
        most = (min(self._shape[:2]) / SMALLEST_IMAGE_SIDE) ** 2
        if not 1 / 16 <= factor <= most:
            raise InputError(f"the area's factor must be from 1/16 to {most:.4g}, got {factor}")
        size = tuple(round(side / math.sqrt(factor)) for side in self._shape[:2])
        self._resample = Resampler(area_weights(self._shape[:2], size), self._shape, size)
        self._produces(size)

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return self._resample(observation)


@final
class Recolour(_FrameWrapper):
    """Multiplies each channel by a whole number, wrapping at 256. No affine map undoes that."""

    def __init__(self, env: gymnasium.Env, factors: Sequence[int]) -> None:
        super().__init__(env, factors=factors)
        channels = math.prod(self._shape[2:])
        if np.shape(factors) != (channels,) or not np.isin(factors, np.arange(256)).all():
            raise InputError(f"a colour is {channels} whole numbers up to 255, got {factors!r}")
        # NumPy multiplies whole frames many times faster than it broadcasts three numbers.
        self._factors = np.broadcast_to(np.array(factors, np.uint8), self._shape).copy()

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return observation * self._factors


@final
class AddNoise(_FrameWrapper):
    """Adds Gaussian noise of standard deviation `level`, on the scale of 0 to 255, and rounds.

    Each frame's noise is a slice, at a random offset, of one long sample that is drawn once.
    """

    def __init__(self, env: gymnasium.Env, level: float) -> None:
        super().__init__(env, level=level)
        if not 0 <= level <= 255:
            raise InputError(f"the noise level must be from 0 to 255, got {level}")
        self._sample = _noise_sample(level, math.prod(self._shape) + _NOISE_OFFSETS)
        self._offsets = np.random.default_rng()

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        if seed is not None:
            # A stream of its own, so that the noise leaves the game itself as it was.
            self._offsets = np.random.default_rng([seed, _NOISE_OFFSETS])
        return super().reset(seed=seed, options=options)

    def observation(self, observation: np.ndarray) -> np.ndarray:
        offset = self._offsets.integers(_NOISE_OFFSETS)
        noisy = self._sample[offset : offset + observation.size].reshape(self._shape) + observation
        return noisy.clip(np.int16(0), np.int16(255), out=noisy).astype(np.uint8)


@lru_cache(maxsize=16)
def _noise_sample(level: float, length: int) -> np.ndarray:
    return np.rint(np.random.default_rng(0).normal(0, level, length)).astype(np.int16)
