"""The API's types."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal, TypedDict

Format = Literal["openai", "openai-responses", "anthropic", "gemini", "bedrock"]
Outcome = Literal["succeeded", "failed"]
Status = Literal[
    "submitted", "pending", "approved", "running",
    "succeeded", "failed", "unknown", "denied", "rejected", "expired", "cancelled", "stale",
]  # fmt: skip


class Amount(TypedDict):
    """Money, in a currency's smallest unit."""

    minor: int
    currency: str


class Question(TypedDict):
    """What a reviewer has asked the agent."""

    id: str
    by: str
    at: str
    text: str


@dataclass(frozen=True)
class Action:
    """One proposed tool call, and what has become of it."""

    id: str
    status: Status
    done: bool
    code: str
    message: str
    """Written for the model: what happened, why, and whether to try again."""
    tool: str
    arguments: dict[str, Any] = field(repr=False)
    """What runs. A reviewer may have edited it."""
    amount: Amount | None
    policy_version: str
    review_url: str
    output: Any = field(repr=False)
    raw: dict[str, Any] = field(repr=False)
    """The whole reply, with the fields that are not named here."""
    run_by: Literal["agent"] | None = None
    must_report: bool = False
    """The agent runs the tool, and it has an amount or is irreversible."""
    tool_result: dict[str, Any] | None = field(default=None, repr=False)
    questions: list[Question] = field(default_factory=list, repr=False)
    """Those that the agent can still answer."""


def action_of(reply: dict[str, Any]) -> Action:
    """Raise TypeError if the reply is no action."""
    return Action(raw=reply, **{known.name: reply[known.name] for known in fields(Action) if known.name in reply})
