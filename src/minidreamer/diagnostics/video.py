"""Frames to a file, and a film of an episode."""

import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from PIL import Image

from minidreamer.diagnostics.files import new_file
from minidreamer.envs import Env
from minidreamer.envs.probing import simulator
from minidreamer.envs.rendering import Frame, Studio
from minidreamer.errors import UserError, require_package
from minidreamer.trained import Agent
from minidreamer.training.evaluation import play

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


def film(agent: Agent, out: Path, seed: int, env_args: Mapping[str, Any]) -> None:
    """The episode that `evaluate` plays with this seed, at its real speed."""
    if out.suffix.lower() == ".mp4":
        require_package("av", "MP4, unlike WebP,")
    with new_file(out, (".mp4", ".webp", ".gif")) as path, ExitStack() as stack:
        env = stack.enter_context(closing(agent.make_env(**env_args)))
        if found := simulator(env):
            studio = stack.enter_context(closing(Studio(found[0], *_SIZE)))
            camera = _Camera(env, lambda: studio.render(found[1].qpos))
        else:
            if "rgb_array" not in env.metadata.get("render_modes", ()):
                raise UserError(
                    f"{agent.config.env.id} cannot be filmed: list 'rgb_array' in its "
                    "metadata['render_modes'], and let render() return an image."
                )
            if env.render_mode != "rgb_array":
                os.environ.setdefault("SDL_AUDIODRIVER", "dummy")  # or pygame looks for speakers
                env = agent.make_env(**{**env_args, "render_mode": "rgb_array"})
                stack.enter_context(closing(env))
            camera = _Camera(env, env.render)
        play(camera, agent.policy(), seed, agent.config.training.eval_length)
        write_video(path, camera.frames, camera.rate)


class _Camera(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Skips the frames that a screen is too slow for, and ends an episode when it is full."""

    def __init__(self, env: Env, shoot: Any) -> None:
        super().__init__(env)
        rate = env.metadata.get("render_fps") or 30
        self._shoot, self._stride, self._steps = shoot, -int(-rate // _FASTEST), 0
        self.rate = rate / self._stride

    def reset(self, **arguments: Any) -> Any:
        result = self.env.reset(**arguments)
        self.frames = [self._frame()]
        return result

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._steps += 1
        if self._steps % self._stride == 0 or terminated or truncated:
            self.frames.append(self._frame())
        return observation, reward, terminated, truncated or len(self.frames) >= _MOST_FRAMES, info

    def _frame(self) -> Image.Image:
        frame: Frame | None = self._shoot()
        if frame is None:
            raise UserError("render() returned no image")
        return Image.fromarray(np.array(frame, np.uint8)).convert("RGB")
