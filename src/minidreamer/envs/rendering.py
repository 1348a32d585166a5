"""Pictures of a MuJoCo body in any pose, with no display."""

import copy
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from ctypes.util import find_library
from importlib import import_module
from typing import Any

import mujoco
import numpy as np
from numpy.typing import NDArray

from minidreamer.common.errors import UserError
from minidreamer.envs.body import FREE, HINGE, SLIDE, Doubles

type Frame = NDArray[np.uint8]  # [height, width, 3]

_SKY, _FLOOR = (0.96, 0.97, 0.98, 1), (0.87, 0.89, 0.92, 1)
_GRID, _SHADOW = (0.7, 0.73, 0.79, 1), (0.66, 0.69, 0.75, 1)
_BOX = mujoco.mjtGeom.mjGEOM_BOX
_GRID_LINES = 12  # on each side of the body
_ONTO_FLOOR = np.array([[1, 0, 0.25], [0, 1, 0.35], [0, 0, 1e-3]])  # along the sun's rays


class NoGL(UserError):
    """Nothing can be rendered on this machine."""


def open_context(width: int, height: int) -> Any:
    """MuJoCo picks its library on import, and fails with no display. So choose one here."""
    module = "mujoco"
    if sys.platform == "linux" and not os.environ.get("MUJOCO_GL"):
        wanted = os.environ.get("PYOPENGL_PLATFORM", "").lower()
        found = [x.lower() for x in ("EGL", "OSMesa") if wanted in x.lower() and find_library(x)]
        module = f"mujoco.{found[0]}" if found else "mujoco" * bool(os.environ.get("DISPLAY"))
    fix = "A picture of a MuJoCo body needs a GL library: apt install libegl1 (or libosmesa6)."
    if not module:
        raise NoGL(fix)
    try:
        context = import_module(module).GLContext(width, height)
        context.make_current()
    except Exception as error:  # Each library fails in a way of its own.
        raise NoGL(f"{fix} {module} failed with: {error}") from error
    return context


class Studio:
    """The camera follows the body over an endless floor. Close it after use.

    It draws in a thread of its own. A thread has one current GL context, and an environment that
    renders its own observations takes for granted that this stays its own.
    """

    def __init__(self, model: Any, width: int, height: int) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._stage = self._thread.submit(_Stage, model, width, height).result()

    def render(self, qpos: Doubles, colour: tuple[float, ...] | None = None) -> Frame:
        """The body in this pose, in its own colours or in one (red, green, blue) from 0 to 1."""
        return self._thread.submit(self._stage.render, qpos, colour).result()

    def close(self) -> None:
        with self._thread:
            self._thread.submit(self._stage.close).result()


class _Stage:
    """The floor and the shadows are flat shapes of its own.

    Software GL takes ten times as long over MuJoCo's textures and shadow maps.
    """

    def __init__(self, model: Any, width: int, height: int) -> None:
        self._gl = open_context(width, height)
        self._model = model = copy.copy(model)
        self._data = mujoco.MjData(model)
        mujoco.mj_kinematics(model, self._data)
        planes = model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE
        self._floor = self._data.geom_xpos[planes, 2].max(initial=-np.inf)
        model.geom_group[planes] = 5  # hidden
        self._aim(solids=~planes)

        look, quality = model.vis, model.vis.quality
        look.global_.offwidth, look.global_.offheight, look.global_.fovy = width, height, 30
        quality.shadowsize, quality.offsamples, quality.numslices, quality.numstacks = 0, 4, 14, 8
        look.headlight.ambient, look.headlight.diffuse = [0.4] * 3, [0.65] * 3
        look.headlight.active, model.light_active = 1, 0
        model.stat.extent, look.rgba.fog = self._camera.distance, _SKY
        look.map.fogstart, look.map.fogend, look.map.znear, look.map.zfar = 1.1, 3, 0.1, 10
        self._scene = mujoco.MjvScene(model, 2 * model.ngeom + 1000)
        for flag in ("SHADOW", "REFLECTION", "SKYBOX", "HAZE", "FOG"):
            self._scene.flags[getattr(mujoco.mjtRndFlag, f"mjRND_{flag}")] = flag == "FOG"
        self._viewport = mujoco.MjrRect(0, 0, width, height)
        self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)

    def _aim(self, solids: Any) -> None:
        """Frame the body at rest if it can roam, and otherwise all that it can reach."""
        model, data = self._model, self._data
        unbounded = np.isin(model.jnt_type, (FREE, SLIDE)) & (model.jnt_limited == 0)
        self._follows = bool(unbounded[model.jnt_bodyid == 1].any())
        self._camera = camera = mujoco.MjvCamera()
        shown = solids & (model.geom_bodyid > 0) if self._follows else solids
        places, axes = data.geom_xpos[shown], data.geom_xmat[shown].reshape(-1, 3, 3)
        radii = np.einsum("gij,gj->gi", np.abs(axes), model.geom_aabb[shown, 3:])
        low, high = (places - radii).min(0), (places + radii).max(0)
        camera.lookat = (low + high) / 2
        if self._follows and np.isfinite(self._floor):
            camera.lookat[2] = (self._floor + high[2]) / 2
        camera.distance = 2.6 * (high - low).max()
        flat = (np.abs(data.xaxis[model.jnt_type == HINGE, 2]) > 0.99).all()
        camera.azimuth = 115 if FREE in model.jnt_type else 90
        camera.elevation = -55 if flat else -12

    def render(self, qpos: Doubles, colour: tuple[float, ...] | None) -> Frame:
        model, data, scene = self._model, self._data, self._scene
        data.qpos = qpos
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        if self._follows:
            self._camera.lookat[:2] = data.subtree_com[1, :2]
        everything = mujoco.mjtCatBit.mjCAT_ALL
        mujoco.mjv_updateScene(
            model, data, mujoco.MjvOption(), None, self._camera, everything, scene
        )
        moving = [
            geom
            for geom in scene.geoms[: scene.ngeom]
            if geom.objtype == mujoco.mjtObj.mjOBJ_GEOM and model.geom_bodyid[geom.objid]
        ]
        for geom in moving if colour else ():
            geom.rgba[:3], geom.matid, geom.texid = colour, -1, -1
        self._add_sky()
        if np.isfinite(self._floor):
            self._add_floor(moving)
        mujoco.mjr_render(self._viewport, scene, self._context)
        frame = np.empty((self._viewport.height, self._viewport.width, 3), np.uint8)
        mujoco.mjr_readPixels(frame, None, self._viewport, self._context)
        return frame[::-1]

    def _add_sky(self) -> None:
        eye, far = self._scene.camera[0], 8 * self._camera.distance
        axes = np.stack([np.cross(eye.up, eye.forward), eye.up, eye.forward], 1)
        self._add(_BOX, [far, far, 1e-6], eye.pos + far * eye.forward, axes, _SKY)

    def _add_floor(self, casting: list[Any]) -> None:
        distance = self._camera.distance
        spacing = 2.0 ** np.round(np.log2(distance / 5))
        centre = np.append(np.round(self._camera.lookat[:2] / spacing) * spacing, self._floor)
        reach, lift = _GRID_LINES * spacing, np.array([0, 0, distance / 2000])
        self._add(_BOX, [2 * reach, 2 * reach, 1e-6], centre - lift, np.eye(3), _FLOOR)
        for along, across in (np.eye(3)[:2], np.eye(3)[1::-1]):
            for line in range(-_GRID_LINES, _GRID_LINES + 1):
                size = along * reach + across * distance / 700 + 1e-6
                self._add(_BOX, size, centre + across * line * spacing, np.eye(3), _GRID)
        ground = np.array([0, 0, self._floor])
        for geom in casting:
            place = _ONTO_FLOOR @ (geom.pos - ground) + ground + lift
            shadow = self._add(geom.type, geom.size, place, _ONTO_FLOOR @ geom.mat, _SHADOW)
            shadow.size, shadow.dataid = geom.size, geom.dataid

    def _add(self, kind: int, size: Any, place: Any, axes: Any, colour: tuple[float, ...]) -> Any:
        """A shape of one flat colour."""
        geom = self._scene.geoms[self._scene.ngeom]
        self._scene.ngeom += 1
        mujoco.mjv_initGeom(
            geom, kind, np.array(size, float), place, axes.ravel(), np.array(colour)
        )
        geom.rgba[:3] /= 100  # So dark that only its own glow shows.
        geom.emission, geom.specular = 100, 0
        return geom

    def close(self) -> None:
        self._context.free()
        self._gl.free()
