"""Atari games on the real emulator, and the AdaRL paper's modified Pong."""

import atexit
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any, final

import gymnasium
import numpy as np
from gymnasium.utils import RecordConstructorArgs

from shiftrl._errors import InputError
from shiftrl.envs import refuse_rendering
from shiftrl.envs.image_wrappers import AddNoise, Recolour, Rotate, Shrink

COLOURS = {
    "default": (1, 1, 1),
    "green": (0, 2, 4),
    "red": (1, 0, 2),
    "yellow": (1, 3, 0),
    "white": (1, 3, 17),
}
"""The paper's colours, as factors for `Recolour`."""

RANDOM_START_FRAMES = 120

# Loading a game takes as long as 400 steps, so closed environments hand their emulators on.
_idle_emulators: defaultdict[str, list[tuple[Any, Any]]] = defaultdict(list)
atexit.register(_idle_emulators.clear)  # ale-py reports those that outlive Python as leaks.


@final
class Atari(gymnasium.Env):
    """One game, as RGB frames. An episode is a whole game, after up to 120 frames of random play.

    Args:
        actions: The joystick's positions on offer; None offers all that the game uses.
        sticky: The chance that a frame repeats the frame before's action.
        frame_skip: The frames of a step, or the fewest and the most of a random number.
        max_pool: Whether to show the maximum of a step's last two frames, since many games draw
            a sprite only on every other one.
    """

    def __init__(
        self,
        game: str,
        actions: Sequence[str] | None = None,
        sticky: float = 0.0,
        frame_skip: int | Sequence[int] = 4,
        max_pool: bool = True,
    ) -> None:
        if not 0 <= sticky < 1:
            raise InputError(f"sticky is a chance, at least 0 and below 1; got {sticky}")
        skips = np.atleast_1d(frame_skip)
        if skips.dtype.kind != "i" or len(skips) not in (1, 2) or not 1 <= skips[0] <= skips[-1]:
            raise InputError(
                f"frame_skip is a count like 4, or a range like [2, 4]; got {frame_skip}"
            )
        self._game, self._sticky, self._max_pool = game, sticky, max_pool
        self._skips = range(skips[0], skips[-1] + 1)
        idle = _idle_emulators[game]
        self.ale, self._opening = idle.pop() if idle else _load(game)
        known = {action.name.lower(): action for action in self.ale.getMinimalActionSet()}
        if actions is not None and (not actions or not known.keys() >= set(actions)):
            raise InputError(f"{game}'s actions are {', '.join(known)}; got {actions!r}")
        self._actions = [known[name] for name in actions or known]
        self._held = self._actions[0]
        self.action_space = gymnasium.spaces.Discrete(len(self._actions))
        shape = (*self.ale.getScreenDims(), 3)
        self.observation_space = gymnasium.spaces.Box(0, 255, shape, np.uint8)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.ale.restoreState(self._opening)
        # Counted in frames, so that starts also differ in which frames the agent gets to see.
        for frame in range(self.np_random.integers(2, RANDOM_START_FRAMES + 1)):
            if frame % self._skips[-1] == 0:
                self._held = self._actions[self.np_random.integers(len(self._actions))]
            self.ale.act(self._held)
        return self.ale.getScreenRGB(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if not 0 <= action < len(self._actions):
            raise InputError(f"the action {action!r} is not in {self.action_space}")
        reward, before = 0.0, None
        for left in reversed(range(self.np_random.integers(self._skips.start, self._skips.stop))):
            if self._max_pool and left == 0:
                before = self.ale.getScreenRGB()
            if not self._sticky or self.np_random.random() >= self._sticky:
                self._held = self._actions[action]
            reward += self.ale.act(self._held)
        frame = self.ale.getScreenRGB()
        frame = frame if before is None else np.maximum(frame, before)
        return frame, reward, self.ale.game_over(), False, {}

    def close(self) -> None:
        if self.ale is not None:
            _idle_emulators[self._game].append((self.ale, self._opening))
            self.ale = None


@final
class PaddleBonus(gymnasium.Wrapper, RecordConstructorArgs):
    """Pays up to `scale` when the ball leaves the agent's paddle: none at its middle, all at a tip.

    The places come from Pong's memory, which the agent never sees.
    """

    _BALL_X, _PADDLE_Y, _BALL_Y, _BALL_SPEED = 49, 51, 54, 58
    _HALF_WAY, _MIDDLE, _REACH = 128, 7, 10

    def __init__(self, env: gymnasium.Env, scale: float) -> None:
        RecordConstructorArgs.__init__(self, scale=scale)
        gymnasium.Wrapper.__init__(self, env)
        if not np.isfinite(scale):
            raise InputError(f"the bonus must be a finite number, got {scale}")
        self._scale = scale

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        emulator = self.get_wrapper_attr("ale")
        before = emulator.getRAM()
        frame, reward, terminated, truncated, info = self.env.step(action)
        after = emulator.getRAM()
        bonus = 0.0
        # The speed is a signed byte, and negative towards the agent.
        turned = before[self._BALL_SPEED] >= 128 > after[self._BALL_SPEED]
        if turned and not reward and after[self._BALL_X] > self._HALF_WAY and after[self._BALL_Y]:
            places = np.mean([before, after], axis=0)
            offset = places[self._BALL_Y] - places[self._PADDLE_Y] - self._MIDDLE
            bonus = self._scale * min(abs(offset) / self._REACH, 1.0)
        return frame, float(reward) + bonus, terminated, truncated, info


def make(
    game: str,
    actions: Sequence[str] | None = None,
    sticky: float = 0.0,
    orientation: float = 0.0,
    size: float = 1.0,
    colour: str | Sequence[int] = "default",
    noise: float = 0.0,
    bonus: float = 0.0,
    frame_skip: int | Sequence[int] = 4,
    render_mode: str | None = None,
) -> gymnasium.Env:
    """A game turned clockwise by `orientation` degrees, with its area divided by `size`."""
    refuse_rendering(render_mode)
    if isinstance(colour, str) and colour not in COLOURS:
        raise InputError(f"unknown colour {colour!r}; use {', '.join(COLOURS)} or three factors")
    if bonus and game != "pong":
        raise InputError(f"the paddle bonus is for pong, not {game}")
    # Pong does not flicker, and the paper shows its frames as they are.
    env: gymnasium.Env = Atari(game, actions, sticky, frame_skip, max_pool=game != "pong")
    if bonus:
        env = PaddleBonus(env, bonus)
    if colour != "default":
        env = Recolour(env, COLOURS[colour] if isinstance(colour, str) else colour)
    if size != 1:
        env = Shrink(env, size)
    if orientation:
        env = Rotate(env, orientation)
    return AddNoise(env, noise) if noise else env


make_pong = partial(make, "pong")


def _load(game: str) -> tuple[Any, Any]:
    """An emulator, and its state at the start of a game."""
    try:
        import ale_py
    except ImportError as error:
        raise InputError("Atari games need the emulator: pip install 'shiftrl[atari]'") from error
    if game not in ale_py.roms.get_all_rom_ids():
        raise InputError(f"unknown Atari game {game!r}; ale-py's names are like 'space_invaders'")
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    emulator = ale_py.ALEInterface()
    emulator.setInt("random_seed", 0)
    emulator.setFloat("repeat_action_probability", 0.0)
    emulator.loadROM(str(ale_py.roms.get_rom_path(game)))
    return emulator, emulator.cloneState()
