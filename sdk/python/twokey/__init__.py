"""A client for Twokey, the approval gateway for AI agents. Start with `Twokey`."""

from ._action import Action, Amount, Format, Question, Status
from ._client import Options, Twokey
from ._errors import (
    InterruptedActionError,
    NoEffectError,
    ProblemError,
    RequestError,
    RunByError,
    TwokeyError,
    UnknownOutcomeError,
    UnreportedError,
    UnsuccessfulError,
)

__all__ = [
    "Action",
    "Amount",
    "Format",
    "InterruptedActionError",
    "NoEffectError",
    "Options",
    "ProblemError",
    "Question",
    "RequestError",
    "RunByError",
    "Status",
    "Twokey",
    "TwokeyError",
    "UnknownOutcomeError",
    "UnreportedError",
    "UnsuccessfulError",
]
