"""Frames to a file, and a film of an episode."""

import copy
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from PIL import Image

from minidreamer.common.errors import UserError, require_package
from minidreamer.common.files import new_file
from minidreamer.data.packed import Packed
from minidreamer.envs import Env, calls
from minidreamer.envs.probing import simulator
from minidreamer.envs.rendering import Studio
from minidreamer.trained import Agent
from minidreamer.training.progress import say

_SIZE = (480, 368)
_FASTEST = 35  # frames a second
_MOST_FRAMES = 1200


def write_video(path: Path, frames: Iterable[Image.Image], rate: float) -> None:
    if path.suffix.lower() != ".mp4":
        first, *rest = frames
        milliseconds = round(1000 / rate)
        first.save(
            path,
            save_all=True,
            append_images=rest,
            duration=milliseconds,
            loop=0,
            quality=65,
            method=2,
        )
        return
    import av

    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", max(round(rate), 1), {"preset": "veryfast"})
        for index, frame in enumerate(frames):
            if not index:
                codec = stream.cctx
                codec.width, codec.height = (side + side % 2 for side in frame.size)  # for H.264
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.asarray(frame), "rgb24")))
        container.mux(stream.encode())


@contextmanager
def filming(agent: Agent, out: Path, env_args: Mapping[str, Any]) -> Iterator[Env]:
    """The agent's environment. Its first episode is written to `out`, at its real speed."""
    if out.suffix.lower() == ".mp4":
        require_package("av", "MP4, unlike WebP,")
    with new_file(out, (".mp4", ".webp", ".gif")) as path, ExitStack() as stack:
        stack.enter_context(_without_devices())
        env = stack.enter_context(closing(_filmable(agent, env_args)))
        if found := simulator(env):
            Studio(found[0], *_SIZE).close()  # Find a missing GL library before playing.
        yield (camera := _Camera(env))
        shots: Iterable[Any] = camera.shots
        if found:
            shots = map(stack.enter_context(closing(Studio(camera.model, *_SIZE))).render, shots)
        write_video(path, (Image.fromarray(x).convert("RGB") for x in shots), camera.rate)
    if camera.is_cut:
        say(f"Note: the film holds the first {_MOST_FRAMES / camera.rate:,.0f} s of the episode.")


def _filmable(agent: Agent, env_args: Mapping[str, Any]) -> Env:
    env = agent.make_env(**env_args)
    if simulator(env) or env.render_mode == "rgb_array":
        return env
    env.close()
    if agent.config.env.rig:
        raise UserError("A rig is opened only once. To film it: --env-arg render_mode=rgb_array")
    if "rgb_array" not in env.metadata.get("render_modes", ()):
        raise UserError(
            f"{agent.config.env.id} cannot be filmed: list 'rgb_array' in its "
            "metadata['render_modes'], and let render() return an image."
        )
    return agent.make_env(**{**env_args, "render_mode": "rgb_array"})


@contextmanager
def _without_devices() -> Iterator[None]:
    """Or pygame looks for a screen and speakers, and complains where there are none."""
    unset = {"SDL_AUDIODRIVER", "SDL_VIDEODRIVER"} - os.environ.keys()
    os.environ.update(dict.fromkeys(unset, "dummy"))
    try:
        yield
    finally:
        for name in unset:
            del os.environ[name]


class _Camera(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Keeps the pictures of the first episode, or the poses of a MuJoCo body, to draw later.

    It skips those that a screen is too slow for.
    """

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        # Shimmy's render_fps is no rate. Outside MuJoCo, `dt` need not be the length of a step.
        seconds = getattr(env.unwrapped, "dt", None) if simulator(env) else None
        rate = 1 / seconds if seconds else env.metadata.get("render_fps") or 30
        self._stride = math.ceil(rate / _FASTEST)
        self._episodes = self._steps = 0
        self.rate, self.shots, self.is_cut = rate / self._stride, Packed(), False

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        result = calls.reset(self.env, seed)
        self._episodes += 1
        if self._episodes == 1:
            # A task may move its goal within the model at a reset, or build a new model.
            self.model = copy.copy(found[0]) if (found := simulator(self.env)) else None
            self._shoot()
        return result

    def step(self, action: Any) -> Any:
        _, _, terminated, truncated, _ = result = calls.step(self.env, action)
        self._steps += 1
        if self._episodes == 1 and (self._steps % self._stride == 0 or terminated or truncated):
            self._shoot()
        return result

    def _shoot(self) -> None:
        if len(self.shots) >= _MOST_FRAMES:
            self.is_cut = True
        elif found := simulator(self.env):
            self.shots.append(found[1].qpos)
        elif (frame := self.env.render()) is None:
            raise UserError("render() returned no image")
        else:
            self.shots.append(np.array(frame, np.uint8))
