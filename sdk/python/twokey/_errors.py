"""Errors, each of which says what became of the action."""

from typing import Any

from ._action import Action, Outcome


class TwokeyError(Exception):
    """The base of the errors that the client raises."""


class RequestError(TwokeyError):
    """A request failed."""

    unconfirmed = False
    """True if an attempt got no clear answer, so that the request may have taken effect."""


class ProblemError(RequestError):
    """A request was refused. The code is empty if something in front of Twokey answered."""

    def __init__(self, status: int, problem: dict[str, Any], retry_after: float) -> None:
        super().__init__(problem.get("detail") or f"The server answered {status}.")
        self.status = status
        self.code: str = problem.get("code", "")
        self.tool_result: dict[str, Any] | None = problem.get("tool_result")
        self.retry_after = retry_after


class UnsuccessfulError(TwokeyError):
    """The action ended denied, rejected, expired, cancelled, stale or failed. It is never an unknown one."""

    def __init__(self, action: Action) -> None:
        super().__init__(f"{action.id} ended {action.status}: {action.message}")
        self.action = action


class UnknownOutcomeError(TwokeyError):
    """The tool was called, and may or may not have taken effect. Do not submit it again."""

    def __init__(self, action: Action, why: str) -> None:
        super().__init__(f"The outcome of {action.id} is unknown: {why}")
        self.action = action


class InterruptedActionError(TwokeyError):
    """The client lost sight of an action, which may exist and may still run.

    To go on, wait for `action_id`, or make the same call with `idempotency_key`.
    The first is None if the submission was never confirmed, and the second if a tool call's own id marks a repeat.
    """

    def __init__(self, action_id: str | None, idempotency_key: str | None, why: Exception) -> None:
        super().__init__(f"Lost sight of {action_id or 'the submission'}, which may still run: {why}")
        self.action_id = action_id
        self.idempotency_key = idempotency_key


class UnreportedError(TwokeyError):
    """The function has run, and Twokey has not confirmed its result. Report it again; do not run it again."""

    def __init__(self, action: Action, outcome: Outcome, output: object, why: Exception) -> None:
        super().__init__(f"{action.id} has {outcome}, but that could not be reported: {why}")
        self.action = action
        self.outcome = outcome
        self.output = output


class RunByError(TwokeyError):
    """The policy has the other party run the tool."""

    def __init__(self, action: Action) -> None:
        super().__init__(
            f"{action.tool} is run by the agent, and not by Twokey. Wrap its function with `tool`."
            if action.run_by
            else f"{action.tool} is run by Twokey, and not by the agent: {action.id} is {action.status}."
        )
        self.action = action


class NoEffectError(Exception):
    """For a tool's function to raise, when it is certain that it has moved no money."""
