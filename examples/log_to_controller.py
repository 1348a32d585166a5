"""From a CSV to a controller: python log_to_controller.py"""

import numpy as np

import minidreamer


class Tanks:
    """Stands in for the real thing: a pump fills one tank, which drains into a second."""

    def __init__(self):
        self.levels = np.array([2.0, 2.0])

    def read(self):
        return self.levels.copy()

    def apply(self, pump):
        outflow = 0.3 * np.sqrt(self.levels)
        inflow = [0.1 * pump[0], outflow[0]]
        self.levels = np.maximum(self.levels + inflow - outflow, 0)


plant, rng, rows = Tanks(), np.random.default_rng(0), []
for pump in rng.uniform(1, 9, 100).repeat(rng.integers(2, 15, 100)):
    rows.append([*plant.read() + rng.normal(0, 0.02, 2), pump])
    plant.apply([pump])
np.savetxt("log.csv", rows, delimiter=",", header="h1,h2,pump", comments="")

# Row t of the log holds the readings, and the action that was taken on seeing them.
agent = minidreamer.train(data="log.csv", observations=["h1", "h2"], actions=["pump"])
future = agent.predict([plant.read()], [], [[5.0]] * 100)
print("after 100 steps at 5 V:", future.observations[-1], "±", 2 * future.std[-1])

target = 3.5
control = agent.controller(lambda levels, pump: (levels[..., 1] - target) ** 2)
for _ in range(200):
    plant.apply(control(plant.read()))
print("under control:", plant.read())
