"""The copies within a vector environment, which can only step all at once."""

from minidreamer.envs import calls, masks
from minidreamer.envs.copies import Arrival, Copies, numbers_in
from minidreamer.envs.interface import Interface
from minidreamer.envs.make import EnvFailure
from minidreamer.envs.vector import Result, Vector


class VectorCopies(Copies):
    replays, lends = False, True  # It seeds its later episodes itself.

    def __init__(self, vector: Vector, interface: Interface) -> None:
        self.count, self.spares, self._vector = vector.count, [vector], vector
        self._observations = interface.observations
        self._orders = {}
        self._arrivals: list[Arrival] = []

    def ask(self, index: int) -> Arrival:
        if self._orders:
            orders, self._orders = self._orders, {}
            commands = {i: argument for i, (order, argument) in orders.items() if order == "act"}
            try:
                vector = self._vector
                results = vector.step_all(commands) if commands else vector.reset_all(orders[0][1])
                self._arrivals = [self._arrival(x, i in commands) for i, x in enumerate(results)]
            except Exception as error:
                raise EnvFailure.raised("The vector environment failed", error) from error
        return self._arrivals[index]

    def _arrival(self, result: Result, has_acted: bool) -> Arrival:
        observation, info, reward, terminated, truncated, restart = result
        readings = self._observations.encode_finite(observation, info.get(masks.KEY))
        if not has_acted:
            return Arrival(readings)
        ends = bool(terminated), bool(terminated or truncated)
        first = self._arrival(restart, False).readings if restart else None
        return Arrival(readings, calls.as_reward(reward), 1, *ends, numbers_in(info), first)
