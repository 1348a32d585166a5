"""A MuJoCo body as its readings show it: its parts, its pose, its limits and its contacts."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import mujoco
import numpy as np
from numpy.typing import NDArray

from minidreamer.envs.make import Env
from minidreamer.envs.probing import PER_BODY, Source, probe, simulator
from minidreamer.envs.spaces import Floats

type Doubles = NDArray[np.float64]

FREE, BALL, SLIDE, HINGE = range(4)  # mjtJoint
POSITIONS = ("qpos", "cos", "sin")
_COORDINATES = {
    FREE: (["x", "y", "height", "qw", "qx", "qy", "qz"], ["x", "y", "z", "roll", "pitch", "yaw"]),
    BALL: (["qw", "qx", "qy", "qz"], ["x", "y", "z"]),
}


@dataclass(frozen=True)
class Body:
    """Parts are the `root` joints, the `torso` from which limbs branch, and each limb by name."""

    model: Any  # MjModel
    sources: Sequence[Source | None]  # of each reading, where known
    step_seconds: float

    @classmethod
    def of(cls, env: Env, read: Callable[[Any], Floats]) -> Self | None:
        """For the readings that `read` makes of an observation. It resets and steps `env`."""
        if not simulator(env):
            return None
        sources, seconds = probe(env, read)
        found = simulator(env)  # as its last reset left it
        return cls(found[0], sources, seconds) if found else None

    def readings(self, *quantities: str, part: str | None = None) -> list[int]:
        """The readings of these quantities (or of any), in one part (or in any)."""
        return [
            index
            for index, source in enumerate(self.sources)
            if source
            and (not quantities or source.quantity in quantities)
            and part in (None, self._part_of(source))
        ]

    @property
    def parts(self) -> list[str]:
        return list(dict.fromkeys(["root", *self._body_parts[1:]]))

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """Left and right limbs, going by their names. Some models name only the left one's side."""
        return [
            (left, right)
            for left in self.parts
            for right in (left.replace("left", side).strip() for side in ("right", ""))
            if right != left and right in self.parts
        ]

    def name(self, source: Source) -> str:
        quantity, entry = source
        if quantity in PER_BODY:
            body, column = divmod(entry, PER_BODY[quantity])
            return f"{self.model.body(body).name or body} {quantity}[{column}]"
        joint, offset = self.joint_of(source)
        name = self.model.joint(joint).name or f"joint {joint}"
        if coordinates := _COORDINATES.get(self.model.jnt_type[joint]):
            name += " " + coordinates[quantity not in POSITIONS][offset]
        return name + {"qpos": "", "qvel": " velocity"}.get(quantity, f" {quantity}")

    def joint_of(self, source: Source) -> tuple[int, int]:
        """The joint that a source belongs to, and which of its coordinates it is."""
        starts = self.model.jnt_qposadr if source.quantity in POSITIONS else self.model.jnt_dofadr
        joint = int(np.searchsorted(starts, source.entry, "right")) - 1
        return joint, source.entry - int(starts[joint])

    @cached_property
    def can_pose(self) -> bool:
        """Whether the readings fix every joint, but for the root's travel along the floor."""
        read = self._columns
        known = read["qpos"].keys() | (read["cos"].keys() & read["sin"].keys())
        return bool(known) and len(known | self._travel.keys()) == self.model.nq

    def pose(self, readings: Floats, repeat: int = 1) -> Doubles:
        """Readings [T, ..., R], `repeat` simulator steps apart -> qpos [T, ..., nq].

        Travel that the readings leave out starts at zero and follows their velocities.
        """
        model, read = self.model, self._columns
        qpos: Doubles = np.tile(model.qpos0, (*readings.shape[:-1], 1))
        for entry, dof in self._travel.items():
            if dof in read["qvel"]:
                velocity = readings[..., read["qvel"][dof]]
                trapezoids = velocity.cumsum(0) - (velocity + velocity[0]) / 2
                qpos[..., entry] += trapezoids * self.step_seconds * repeat
        for entry in read["cos"].keys() & read["sin"].keys():
            qpos[..., entry] = np.arctan2(*(readings[..., read[f][entry]] for f in ("sin", "cos")))
        for entry, column in read["qpos"].items():
            qpos[..., entry] = readings[..., column]
        return qpos  # MuJoCo normalises quaternions as it reads them.

    def beyond_limits(self, qpos: Doubles) -> Doubles:
        """qpos [..., nq] -> [...], the radians by which the worst hinge is past its limit."""
        model = self.model
        hinges = (model.jnt_type == HINGE) & (model.jnt_limited > 0)
        angles, (low, high) = qpos[..., model.jnt_qposadr[hinges]], model.jnt_range[hinges].T
        return np.asarray(np.maximum(low - angles, angles - high).max(-1, initial=0))

    def clearances(self, qpos: Doubles) -> Doubles:
        """qpos [N, nq] -> [N, bodies], in metres above the floor: negative in it, inf when clear.

        A body has a finite clearance exactly when the simulator would give it a contact.
        """
        model, data = self.model, mujoco.MjData(self.model)
        floors = model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE
        gaps = np.full((len(qpos), model.nbody), np.inf)
        for row, data.qpos in zip(gaps, qpos, strict=True):
            mujoco.mj_kinematics(model, data)
            mujoco.mj_collision(model, data)
            if data.ncon:
                geoms = data.contact.geom  # A plane always comes first.
                grounded = floors[geoms[:, 0]]
                touching = model.geom_bodyid[geoms[grounded, 1]]
                np.minimum.at(row, touching, data.contact.dist[grounded])
        return gaps

    def height(self, qpos: Doubles) -> Doubles:
        """qpos [..., nq] -> [...], the height of the root."""
        model = self.model
        height = np.full(qpos.shape[:-1], model.body_pos[1, 2])
        for joint in np.flatnonzero(
            (model.jnt_bodyid == 1) & np.isin(model.jnt_type, (FREE, SLIDE))
        ):
            entry = model.jnt_qposadr[joint] + 2 * (model.jnt_type[joint] == FREE)
            height += (qpos[..., entry] - model.qpos0[entry]) * model.jnt_axis[joint, 2]
        return height

    @cached_property
    def _columns(self) -> dict[str, dict[int, int]]:
        """For each quantity of the joints, the reading that holds each of its entries."""
        columns: dict[str, dict[int, int]] = {name: {} for name in (*POSITIONS, "qvel")}
        for column, source in enumerate(self.sources):
            if source and source.quantity in columns:
                columns[source.quantity][source.entry] = column
        return columns

    @cached_property
    def _travel(self) -> dict[int, int]:
        """The entries of qpos that move the root along the floor, each with its entry of qvel."""
        model, travel = self.model, {}
        for joint in np.flatnonzero(model.jnt_bodyid == 1):
            level = model.jnt_type[joint] == SLIDE and not model.jnt_axis[joint, 2]
            for offset in range(2 if model.jnt_type[joint] == FREE else int(level)):
                travel[model.jnt_qposadr[joint] + offset] = model.jnt_dofadr[joint] + offset
        return travel

    @cached_property
    def _body_parts(self) -> list[str]:
        """The part of each MuJoCo body. A limb is a chain of them that does not fork."""
        model, parents = self.model, self.model.body_parentid
        trunk = np.bincount(parents[1:], minlength=model.nbody) > 1
        trunk[:2] = True
        for body in range(model.nbody - 1, 0, -1):  # Children come after their parents.
            trunk[parents[body]] |= trunk[body]
        parts = ["world"]
        for body in range(1, model.nbody):
            if trunk[body]:
                parts.append("torso")
            elif trunk[parents[body]]:
                name = model.body(body).name.replace("_", " ") or f"limb {body}"
                parts.append(re.sub(r"\bthigh\b", "leg", name).replace("upper ", ""))
            else:
                parts.append(parts[parents[body]])
        return parts

    def _joint_part(self, joint: int) -> str:
        body = self.model.jnt_bodyid[joint]
        return "root" if body == 1 else self._body_parts[body]

    def _part_of(self, source: Source) -> str:
        if source.quantity in PER_BODY:
            return self._body_parts[source.entry // PER_BODY[source.quantity]]
        return self._joint_part(self.joint_of(source)[0])
