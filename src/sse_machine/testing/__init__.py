"""Scripted streams and their faults, for testing an agent. Pure, like the rest of the package."""

from ._answer import Answer, DamagedStream
from ._background_jobs import BackgroundJobs
from ._continuing_model import ContinuingModel
from ._simulation import Simulation, simulate
from ._thinking_binding import ThinkingBinding
from ._turn import Turn

__all__ = [
    "Answer",
    "BackgroundJobs",
    "ContinuingModel",
    "DamagedStream",
    "Simulation",
    "ThinkingBinding",
    "Turn",
    "simulate",
]
