"""Stepping several environments side by side, in a way that can be stopped and taken up again."""

from collections import deque
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import gymnasium
import numpy as np

from minidreamer.common.errors import UserError
from minidreamer.common.spec import Steps
from minidreamer.config import EnvSettings
from minidreamer.envs import calls
from minidreamer.envs.interface import Interface
from minidreamer.envs.make import Env, EnvFailure
from minidreamer.envs.spaces import Floats, all_finite

# Lower seeds are left to evaluation, so that it never plays a training episode.
TRAINING_SEEDS = (2**24, 2**31)
# An episode of more agent steps than this is not played again on resume; a new one starts.
_LONGEST_REPLAYED = 5000


@dataclass(slots=True)
class Play:
    seed: int = 0
    actions: int = 0  # agent steps
    length: int = 0  # simulator steps
    score: float = 0.0
    ended: bool = False


class _Lent(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: Env, on_reset: Callable[[], None]) -> None:
        super().__init__(env)
        self._on_reset = on_reset

    def reset(self, **arguments: Any) -> Any:
        self._on_reset()
        return self.env.reset(**arguments)


class Collector:
    """Each call gives one step of every environment. The step after an episode's last is a reset.

    Simulators cannot be copied reliably, so their state is kept as each episode's seed and the
    actions taken since.
    """

    def __init__(
        self, envs: list[Env], interface: Interface, settings: EnvSettings, rng: np.random.Generator
    ) -> None:
        self.steps = 0  # of the simulators
        self.finished: deque[Play] = deque(maxlen=10_000)
        self.count = len(envs)
        self._envs = envs
        self._interface = interface
        self._repeat = settings.action_repeat
        self._reward_scale = 1 / self._repeat if settings.repeat_reward == "mean" else 1.0
        self._rng = rng
        self._episodes = [Play(ended=True) for _ in envs]
        self._actions: deque[Floats] = deque(maxlen=_LONGEST_REPLAYED)
        self._readings = np.zeros((len(envs), interface.spec.readings), np.float32)
        self._lends = self._disturbed = False

    def lend(self) -> Env:
        """The only environment, for others to play between steps. Its episode is then restored."""
        self._lends = True
        (env,) = self._envs
        return _Lent(env, lambda: setattr(self, "_disturbed", True))

    @property
    def between_episodes(self) -> bool:
        return all(episode.ended for episode in self._episodes)

    def step(self, action: Floats) -> Steps[Floats]:
        """action [N, A] -> Steps [N, ...], in fresh arrays."""
        if self._disturbed:
            self._restore()
        commands = self._interface.actions.decode(action)
        encode = self._interface.observations.encode
        action, readings = action.copy(), np.empty_like(self._readings)
        reward, first, terminal = np.zeros((3, len(action)), np.float32)
        try:
            for index, env in enumerate(self._envs):
                episode = self._episodes[index]
                if episode.ended:
                    seed = int(self._rng.integers(*TRAINING_SEEDS))
                    episode = self._episodes[index] = Play(seed)
                    observation, _ = calls.reset(env, seed)
                    action[index], first[index] = 0, 1
                else:
                    before = episode.length
                    observation, paid, terminal[index] = self._act(env, episode, commands[index])
                    reward[index] = paid * self._reward_scale
                    self.steps += episode.length - before
                    if episode.ended:
                        self.finished.append(episode)
                readings[index] = encode(observation)
            if not all_finite(readings):
                index = int(np.isfinite(readings).all(1).argmin())
                raise UserError(self._interface.observations.fault(readings[index]))
        except Exception as error:
            episode = self._episodes[index]
            # This step is lost for every environment, so none can go on from where it is.
            self._episodes = [Play(ended=True) for _ in self._envs]
            where = f"step {episode.length} of the episode with seed {episode.seed}"
            raise EnvFailure.raised(f"Environment {index} failed at {where}", error) from error
        self._actions.append(action)
        self._readings = readings
        return Steps(readings, action, reward, first, terminal)

    def _act(self, env: Env, episode: Play, command: Any) -> tuple[Any, float, bool]:
        """Repeat one action. Returns the last observation, the summed reward, and `terminated`."""
        paid = 0.0
        for _ in range(self._repeat):
            episode.length += 1
            observation, reward, terminated, truncated, _ = calls.step(env, command)
            paid += reward
            if terminated or truncated:
                episode.ended = True
                break
        episode.actions += 1
        episode.score += paid
        return observation, paid, terminated

    def state(self) -> tuple[dict[str, Floats], dict[str, Any]]:
        """Arrays, and facts that JSON can hold."""
        longest = max(episode.actions for episode in self._episodes)
        actions = np.array(list(self._actions)[-longest:] if longest else [], np.float32)
        facts = {"steps": self.steps, "episodes": [asdict(each) for each in self._episodes]}
        facts["lends"] = self._lends
        return {"actions": actions, "readings": self._readings}, facts

    def load(self, arrays: dict[str, Floats], facts: dict[str, Any]) -> int:
        """Play each episode back to where it was. Returns how many must start afresh instead."""
        self.steps = facts["steps"]
        self._episodes = [Play(**each) for each in facts["episodes"]]
        self._actions.extend(arrays["actions"])
        self._readings = arrays["readings"]
        return self._restore()

    def _restore(self) -> int:
        self._disturbed, lost = False, 0
        for index, episode in enumerate(self._episodes):
            try:
                if not episode.ended and not self._play_back(index, episode):
                    episode.ended = True
                    lost += 1
            except Exception as error:
                what = f"Environment {index} failed as its episode was played back"
                raise EnvFailure.raised(what, error) from error
        return lost

    def _play_back(self, index: int, saved: Play) -> bool:
        if saved.actions > len(self._actions):
            return False
        env, episode = self._envs[index], Play(saved.seed)
        observation, _ = calls.reset(env, saved.seed)
        for action in list(self._actions)[len(self._actions) - saved.actions :]:
            command = self._interface.actions.decode(action[index : index + 1])[0]
            observation, _, _ = self._act(env, episode, command)
            if episode.ended:
                return False
        readings = self._interface.observations.encode(observation)
        return episode == saved and np.array_equal(readings, self._readings[index])
