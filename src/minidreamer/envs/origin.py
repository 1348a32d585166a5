"""Where the environments of one command come from."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from minidreamer.config import EnvSettings
from minidreamer.envs.make import Env, EnvFactory, EnvFailure, close_quietly, make_env
from minidreamer.envs.vector import Vector


class Origin:
    """A rig or a vector environment is made once, and is the `sole` one until `close`."""

    def __init__(self, factory: EnvFactory | None = None) -> None:
        self.factory = factory
        self.made = False
        self.sole: Env | None = None
        self.glimpse: tuple[Any, Any] | None = None  # what a rig's one early reset returned

    @contextmanager
    def open(self, settings: EnvSettings) -> Iterator[Env]:
        env = self.sole or make_env(settings, self.factory)
        self.made = True
        if settings.rig or isinstance(env, Vector):
            self.sole = env
            yield env
            return
        try:
            yield env
        finally:
            close_quietly(env)

    def close(self) -> None:
        env, self.sole = self.sole, None
        try:
            if env:
                env.close()
        except Exception as error:
            raise EnvFailure.raised("The environment failed to close", error) from error
