"""A model of a plant from a log with no rewards: an ensemble of neural state-space models."""

from minidreamer.plant.fit import Fit
from minidreamer.plant.model import Plant
from minidreamer.plant.record import Record

__all__ = ["Fit", "Plant", "Record"]
