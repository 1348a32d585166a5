"""Making an environment from a Gymnasium id, `module:callable` or a function."""

import sys
import traceback
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

import gymnasium
from gymnasium.vector import VectorEnv

from minidreamer.common import credentials
from minidreamer.common.errors import UserError, require_package
from minidreamer.config import EnvSettings
from minidreamer.envs.images import is_image
from minidreamer.envs.modules import module_folder
from minidreamer.envs.renderers import after_earlier_renderers
from minidreamer.envs.spaces import leaves
from minidreamer.envs.suggestions import advice
from minidreamer.envs.vector import Vector

type Env = gymnasium.Env[Any, Any]
type Made = Env | VectorEnv[Any, Any, Any]
type EnvFactory = Callable[..., Made] | Made  # a function, or the one instance that there is

# The start of an id: the packages that register it on import.
_FAMILIES = {
    "MiniGrid-": ["minigrid"],
    "BabyAI-": ["minigrid"],
    "ALE/": ["ale_py"],
    "dm_control/": ["dm_control", "shimmy"],
}


class EnvFailure(UserError):
    """The environment raised or returned nonsense. The agent itself is still sound."""

    @classmethod
    def raised(cls, what: str, error: BaseException) -> Self:
        """Name the line that raised, since the user will see no traceback."""
        start = what and f"{what}: "
        if isinstance(error, UserError):
            return cls(f"{start}{error}")
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = f"{Path(frame.filename).name}, line {frame.lineno}"
        return cls(f"{start}{type(error).__name__}: {error} ({place})")


def describe_target(target: str | EnvFactory) -> str:
    """The `env.id` that finds `target` again later."""
    if isinstance(target, str):
        return target
    if isinstance(target, gymnasium.Env | VectorEnv):
        return f"{type(target.unwrapped).__module__}:<{type(target.unwrapped).__name__}>"
    if not callable(target):
        raise UserError(f"Pass an id or a function that makes the environment, not {target!r}.")
    return f"{target.__module__}:{getattr(target, '__qualname__', '<callable>')}"


def make_env(settings: EnvSettings, factory: EnvFactory | None = None) -> Env:
    """The environment as its user sees it. `factory` stands in for `settings.id`."""
    credentials.remember(settings.args)
    if isinstance(factory, gymnasium.Env) and not settings.rig:
        raise UserError(
            "Pass an id or a function that makes the environment, not an instance. "
            "If there can be only one, train with rig=True."
        )
    try:
        with warnings.catch_warnings():
            # Published scores use the older versions, and training needs no display.
            warnings.filterwarnings("ignore", ".*(is out of date|DISPLAY)")
            env = factory or _find_factory(settings)
            if is_ours := not isinstance(env, gymnasium.Env | VectorEnv):
                env = after_earlier_renderers(partial(env, **settings.args))
            if isinstance(env, VectorEnv):
                env = Vector(env, owned=is_ours)
    except UserError:
        raise
    except gymnasium.error.UnregisteredEnv:
        raise UserError(f"Unknown environment {settings.id!r}. {advice(settings.id)}") from None
    except (Exception, SystemExit) as error:
        # Gymnasium raises a TypeError again, with every argument in its message.
        cause = error.__cause__ if "with kwargs (" in str(error) else None
        raise EnvFailure.raised(f"Could not make {settings.id}", cause or error) from cause or error
    if not isinstance(env, gymnasium.Env):
        raise UserError(f"{settings.id} returned a {type(env).__name__}, not a gymnasium.Env.")
    for name in ("observation_space", "action_space"):
        if not hasattr(env, name):
            close_quietly(env)
            raise UserError(f"{settings.id} has no {name}. Set it in __init__.")
    return _with_image(env, settings) if settings.pixels else env


def close_quietly(env: Env) -> None:
    with suppress(Exception):  # A shared simulator is gone once the first copy has closed it.
        env.close()


def portable(settings: EnvSettings, factory: EnvFactory | None) -> EnvFactory | None:
    """A `factory` for another process, which lacks what the script has defined or registered."""
    if factory or settings.id.startswith("__main__:"):
        return factory or _find_factory(settings)
    spec = gymnasium.registry.get(settings.id)
    if not spec or settings.id.startswith(tuple(_FAMILIES)):
        return None
    return partial(gymnasium.make, spec, disable_env_checker=True)


def _with_image(env: Env, settings: EnvSettings) -> Env:
    if any(is_image(leaf.space) for leaf in leaves(env.observation_space)):
        return env
    if hasattr(env.unwrapped, "get_pov_render"):
        wrappers = import_module("minigrid.wrappers")
        viewed: Env = wrappers.ImgObsWrapper(wrappers.RGBImgPartialObsWrapper(env))
        return viewed
    if "mujoco" in sys.modules:  # Only MuJoCo tasks pay for these imports.
        from minidreamer.envs.camera import CameraView
        from minidreamer.envs.probing import simulator

        if simulator(env):
            return CameraView(env, settings.image_size)
    env.close()
    raise UserError(
        f"env.pixels asks for an image, and the observations of {settings.id} hold none. Add one "
        "with gymnasium.wrappers.AddRenderObservation, or learn without: --set env.pixels=false"
    )


def _find_factory(settings: EnvSettings) -> Callable[..., Made]:
    if not settings.id and settings.rig:
        raise UserError(
            "This run learned in a loop of your own, and names no environment. Go on with "
            "minidreamer.online, or pass an environment as env= to minidreamer.load."
        )
    if not settings.id:
        raise UserError("This run learned from logged data alone, and names no environment.")
    module, _, name = settings.id.rpartition(":")
    if module.endswith(".py") or name.endswith(".py"):
        raise UserError(f"{settings.id} names a file. For ./my_env.py, write my_env:MyEnv.")
    if "<" in name or (module == "__main__" and not hasattr(sys.modules[module], name)):
        raise UserError(
            f"This run's environment came from {settings.id}, which cannot be imported. "
            "In Python, pass that function as env= to minidreamer.load or minidreamer.resume."
        )
    for prefix, packages in _FAMILIES.items():
        for package in packages if name.startswith(prefix) else ():
            require_package(package, name)
            # Shimmy prints that it found no labmaze, and dm_control turns on every warning.
            with redirect_stdout(None), warnings.catch_warnings():
                import_module(package)
    if module:
        # An installed command does not have the current folder on its path.
        for folder in (settings.path, str(Path.cwd())):
            if folder and folder not in sys.path:
                sys.path.append(folder)
        if (home := module_folder(settings)) and sys.path[0] != home:
            sys.path.insert(0, home)
        if not find_spec(module):
            raise UserError(
                f"No module {module!r} for {settings.id}. "
                "Install it, or run from the folder that holds it."
            )
        factory: Callable[..., Made] | None = getattr(import_module(module), name, None)
        if factory is not None:
            return factory
        if name.isidentifier() and name not in gymnasium.registry:
            raise UserError(f"Module {module!r} has no class or function {name!r}.")
    return partial(gymnasium.make, name, disable_env_checker=True)
