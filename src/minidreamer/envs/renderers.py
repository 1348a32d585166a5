"""Keeping a closed MuJoCo environment from blanking the pictures of a later one."""

import gc
from collections.abc import Callable
from typing import Any
from weakref import WeakSet

_renderers: WeakSet[Any] = WeakSet()


def after_earlier_renderers[Made](make: Callable[[], Made]) -> Made:
    """Call `make` once the garbage of earlier environments is gone.

    Gymnasium's viewer frees its GL objects not when it is closed but when it is collected, and
    then in whichever context is current. There the same numbers name another viewer's objects.
    """
    if any(renderer.viewer for renderer in _renderers):
        gc.collect()
    env = make()
    if renderer := getattr(getattr(env, "unwrapped", None), "mujoco_renderer", None):
        _renderers.add(renderer)
    return env
