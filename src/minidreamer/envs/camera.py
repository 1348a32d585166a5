"""A MuJoCo task as its camera sees it."""

import copy
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import gymnasium
import mujoco
import numpy as np

from minidreamer.envs.make import Env
from minidreamer.envs.probing import simulator
from minidreamer.envs.rendering import Frame, open_context


class CameraView(gymnasium.ObservationWrapper[Frame, Any, Any]):
    """The model's first camera, or else its default view, and no readings.

    Shadows, reflections and smoothing are left out: they are nine tenths of software GL's time.
    Like a `Studio`, it draws in a thread of its own, and so keeps its GL context to itself.
    """

    def __init__(self, env: Env, side: int) -> None:
        super().__init__(env)
        self.observation_space = gymnasium.spaces.Box(0, 255, (side, side, 3), np.uint8)
        self._viewport = mujoco.MjrRect(0, 0, side, side)
        self._thread = ThreadPoolExecutor(1)
        self._gl = self._thread.submit(open_context, side, side).result()
        self._model: Any = None

    def observation(self, observation: Any) -> Frame:
        return self._thread.submit(self._draw).result()

    def _draw(self) -> Frame:
        found = simulator(self.env)
        assert found
        model, data = found
        if model is not self._model:  # A composer task builds a new one at each reset.
            self._set_up(model)
        everything = mujoco.mjtCatBit.mjCAT_ALL
        mujoco.mjv_updateScene(
            model, data, mujoco.MjvOption(), None, self._camera, everything, self._scene
        )
        mujoco.mjr_render(self._viewport, self._scene, self._context)
        frame = np.empty((self._viewport.height, self._viewport.width, 3), np.uint8)
        mujoco.mjr_readPixels(frame, None, self._viewport, self._context)
        return frame[::-1]

    def _set_up(self, model: Any) -> None:
        self._free()
        self._model, plain = model, copy.copy(model)
        look, quality = plain.vis.global_, plain.vis.quality
        look.offwidth = look.offheight = self._viewport.width
        quality.shadowsize, quality.offsamples, quality.numslices, quality.numstacks = 0, 0, 8, 4
        self._camera = mujoco.MjvCamera()
        mujoco.mjv_defaultFreeCamera(model, self._camera)
        if model.ncam:
            self._camera.type, self._camera.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, 0
        self._scene = mujoco.MjvScene(model, 2 * model.ngeom + 1000)
        for flag in (mujoco.mjtRndFlag.mjRND_SHADOW, mujoco.mjtRndFlag.mjRND_REFLECTION):
            self._scene.flags[flag] = False
        self._context = mujoco.MjrContext(plain, mujoco.mjtFontScale.mjFONTSCALE_50)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)

    def _free(self) -> None:
        if self._model is not None:
            self._context.free()
            self._model = None

    def close(self) -> None:
        if gl := self._gl:
            self._gl = None
            with self._thread:
                self._thread.submit(self._free)
                self._thread.submit(gl.free)
        super().close()
