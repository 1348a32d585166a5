"""Left and right swapped: the readings and actions of a body reflected in its x-z plane."""

from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np
from numpy.typing import NDArray

from minidreamer.common.errors import UserError
from minidreamer.common.spec import Anatomy, Reflection
from minidreamer.envs.body import FREE, HINGE, POSITIONS, Body
from minidreamer.envs.probing import PER_BODY, Source

_VECTOR = (1, -1, 1)
_SPIN = (-1, 1, -1)  # A reflection keeps the sense of a rotation only about its own normal.
_SIGNS = {
    "qpos": (*_VECTOR, 1, *_SPIN),  # of a free joint: position, quaternion
    "qvel": (*_VECTOR, *_SPIN),
    "cinert": (1, 1, 1, -1, 1, -1, *_VECTOR, 1),  # xx yy zz xy xz yz, mass × offset, mass
    "cvel": (*_SPIN, *_VECTOR),
    "cfrc_ext": (*_SPIN, *_VECTOR),
}


def anatomy_of(body: Body | None) -> Anatomy:
    """For a free body of hinges whose rest pose is symmetric, as Humanoid's is.

    Readings of no known source stay as they are.
    """
    if not body or body.model.jnt_type[0] != FREE or (body.model.jnt_type[1:] != HINGE).any():
        raise UserError(
            "Mirroring needs a MuJoCo body with a free root and only hinges. "
            "Set world.encoder = 'flat'."
        )
    model, data = body.model, mujoco.MjData(body.model)
    mujoco.mj_kinematics(model, data)
    twin_bodies = _twins(data.xipos, np.equal.outer(*[_depths(model)] * 2))
    cosines = data.xaxis * _SPIN @ data.xaxis.T
    on_twins = twin_bodies[model.jnt_bodyid, None] == model.jnt_bodyid
    twin_joints = _twins(data.xanchor, on_twins & (np.abs(cosines) > 0.999))
    senses = np.sign(cosines[np.arange(model.njnt), twin_joints])

    def reflect(source: Source) -> tuple[Source, float]:
        quantity, entry = source
        if quantity in PER_BODY:
            index, column = divmod(entry, PER_BODY[quantity])
            twin = twin_bodies[index] * PER_BODY[quantity] + column
            return Source(quantity, twin), _SIGNS[quantity][column]
        joint, offset = body.joint_of(source)
        is_position = quantity in POSITIONS
        if model.jnt_type[joint] == FREE:
            return source, _SIGNS["qpos" if is_position else "qvel"][offset]
        twin = (model.jnt_qposadr if is_position else model.jnt_dofadr)[twin_joints[joint]]
        return Source(quantity, twin), 1 if quantity == "cos" else senses[joint]

    readings = [source or index for index, source in enumerate(body.sources)]
    joints = model.actuator_trnid[:, 0].tolist()
    paired = {index for pair in body.pairs for part in pair for index in body.readings(part=part)}
    return Anatomy(
        _reflection(readings, [reflect(x) if isinstance(x, Source) else (x, 1) for x in readings]),
        _reflection(joints, [(twin_joints[joint], senses[joint]) for joint in joints]),
        [limb for left, _ in body.pairs if (limb := body.readings(part=left))],
        [index for index in range(len(readings)) if index not in paired],
    )


def _depths(model: Any) -> list[int]:
    depths = [0]
    for parent in model.body_parentid[1:]:
        depths.append(depths[parent] + 1)
    return depths


def _twins(places: Any, allowed: Any) -> NDArray[np.intp]:
    """For each of places [N, 3], the one of those `allowed` [N, N] that is its mirror image."""
    matches = allowed & (np.abs(places[:, None] * _VECTOR - places).max(-1) < 1e-3)
    if (matches.sum(1) != 1).any():
        raise UserError("This body's left and right sides are not mirror images of each other.")
    return np.asarray(matches.argmax(1))


def _reflection(entries: Sequence[Any], images: Sequence[tuple[Any, float]]) -> Reflection:
    twins, signs = zip(*images, strict=True)
    if not set(twins) <= set(entries):
        raise UserError("Mirroring needs the readings and actions of both sides of the body.")
    return Reflection([entries.index(x) for x in twins], list(map(float, signs)))
