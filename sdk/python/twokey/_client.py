"""The client: it submits a call, waits through its review, and runs it here if that is the agent's to do."""

import asyncio
import functools
import inspect
import os
import ssl
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from threading import Event
from typing import TYPE_CHECKING, Any, ParamSpec, TypedDict, TypeVar, cast, overload
from urllib.parse import quote, urlencode

from . import _json
from ._action import Action, Format, Outcome, Question, action_of
from ._errors import (
    InterruptedActionError,
    NoEffectError,
    ProblemError,
    RequestError,
    RunByError,
    UnknownOutcomeError,
    UnreportedError,
    UnsuccessfulError,
)
from ._functions import Call, in_thread, off_loop, signature_of
from ._send import FIRST_BACK_OFF, Sender

if TYPE_CHECKING:
    from typing_extensions import Unpack

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

# How many seconds one request waits, which is under most proxies' idle limit.
LONG_POLL = 25


class Options(TypedDict, total=False):
    """What goes with a call."""

    run: str | None
    reason: str | None
    on_behalf_of: str | None
    idempotency_key: str | None
    """Makes the call safe to repeat after this process dies. A new one says that an identical payment is meant."""
    on_pending: Callable[[Action], object] | None
    """Called if the action has to wait for people. Show them its `review_url`."""
    on_question: Callable[[Action, Question], str | None] | None
    """Called once for each question that a reviewer asks meanwhile. Return the answer, or None to give none."""


@dataclass(frozen=True)
class _Proposal:
    """A submitted action, with what it takes to follow it."""

    action: Action
    key: str | None
    own_key: bool
    """True if the key was made for this one call, so that no other process can be following the action."""
    on_pending: Callable[[Action], object]
    on_question: Callable[[Action, Question], str | None] | None


class Twokey:
    """Acts as one agent. It is safe to share between threads and tasks.

    The address and the key default to TWOKEY_URL and TWOKEY_KEY. A request that fails in passing is sent again for
    `retry_for` seconds. While it waits or reports, that is `wait_retry_for`, which should outlast a restart.
    """

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        retry_for: float = 5,
        wait_retry_for: float = 300,
        ssl_context: ssl.SSLContext | None = None,
    ) -> None:
        url = os.environ.get("TWOKEY_URL", "") if url is None else url
        key = os.environ.get("TWOKEY_KEY", "") if key is None else key
        self._send = Sender(url.strip(), key.strip(), ssl_context).send
        self._retry_for = retry_for
        self._wait_retry_for = wait_retry_for
        self._options: ContextVar[Options] = ContextVar("twokey options")

    @contextmanager
    def options(self, **options: "Unpack[Options]") -> Iterator[None]:
        """Give these options to the calls inside the block, including those of wrapped functions."""
        token = self._options.set(self._options.get(Options()) | options)
        try:
            yield
        finally:
            self._options.reset(token)

    def tool_definitions(self, format: Format, run: str = "") -> list[dict[str, Any]]:
        """Return the agent's tools in a vendor's shape, to give to a model. A run can narrow them."""
        path = "/v1/tools?" + urlencode({"format": format, "run": run})
        return self._send(path, lambda page: list(page["items"]), self._retry_for)

    def do(self, tool: str, arguments: Mapping[str, object], **options: "Unpack[Options]") -> Action:
        """Submit a call that Twokey runs, and wait through any review. It returns only if the call succeeded."""
        return _succeeded(self._follow(self._propose({"tool": tool, "arguments": dict(arguments)}, options)))

    def tool_result(self, call: Mapping[str, Any], **options: "Unpack[Options]") -> dict[str, Any]:
        """`do` for a model's raw call. Return the message to append, which is also how the model hears of a refusal."""
        try:
            action = self._follow(self._propose({"tool_call": dict(call)}, options))
        except ProblemError as problem:
            if problem.tool_result is None:
                raise
            return problem.tool_result
        if action.status == "unknown":
            raise UnknownOutcomeError(action, action.message)
        return cast("dict[str, Any]", action.tool_result)

    def submit(self, tool: str, arguments: Mapping[str, object], **options: "Unpack[Options]") -> Action:
        """Propose a call, and do not wait."""
        return self._propose({"tool": tool, "arguments": dict(arguments)}, options).action

    def get(self, action_id: str) -> Action:
        """Return an action as it stands."""
        return self._send(_path(action_id), action_of, self._retry_for)

    def wait(self, action_id: str) -> Action:
        """Return an action once it is done, however it ended."""
        action = self._poll(action_id, "done")
        while not action.done:
            action = self._poll(action_id, "done")
        return action

    def cancel(self, action_id: str) -> Action:
        """Call off an action that has not begun to run."""
        return self._send(_path(action_id) + "/cancel", action_of, self._retry_for, body=b"{}")

    def answer(self, action_id: str, question_id: str, text: str) -> Action:
        """Answer one of an action's `questions`."""
        body = _json.encode({"text": text, "answers": question_id})
        return self._send(_path(action_id) + "/notes", action_of, self._wait_retry_for, body=body)

    def report(self, action_id: str, outcome: Outcome, output: object = None) -> Action:
        """Say how a started action ended. An output that cannot be stored is replaced with the reason."""

        def send(text: bytes) -> Action:
            body = b'{"outcome":%s,"output":%s}' % (_json.encode(outcome), text)
            return self._send(_path(action_id) + "/result", action_of, self._wait_retry_for, body=body)

        try:
            return send(_json.encode_output(output))
        except ProblemError as problem:
            if problem.code not in ("body_too_large", "nesting_too_deep", "invalid_json"):
                raise
            return send(_json.left_out(str(problem)))

    @overload
    def tool(self, function: Callable[Parameters, Result], /) -> Callable[Parameters, Result]: ...

    @overload
    def tool(
        self, /, *, name: str | None = None, keep: Collection[str] = ()
    ) -> Callable[[Callable[Parameters, Result]], Callable[Parameters, Result]]: ...

    def tool(
        self, function: Callable[..., Any] | None = None, /, *, name: str | None = None, keep: Collection[str] = ()
    ) -> Callable[..., Any]:
        """Decorate the function, plain or async, of a tool with `run_by: agent`.

        Each call then waits for approval, runs at most once with the approved arguments, and is reported.
        `name` is the tool's, if it is not the function's. The parameters in `keep`, `self` and `cls` are not sent.

        If the function raises, the action fails. But an error may have come after the effect. So if the tool has an
        amount or is irreversible, only NoEffectError is reported, and any other is raised as UnknownOutcomeError.
        """
        if function is None:
            return lambda function: self._wrap(function, name, keep)
        return self._wrap(function, name, keep)

    def _wrap(self, function: Callable[..., Any], name: str | None, keep: Collection[str]) -> Callable[..., Any]:
        if not callable(function):
            raise TypeError("Give the tool's name as tool(name=...).")
        signature, tool, kept = signature_of(function, keep), name or function.__name__, {"self", "cls", *keep}

        @functools.wraps(function)
        def wrapper(*args: object, **kwargs: object) -> object:
            call = Call(signature.bind(*args, **kwargs), kept)
            action = self._begin(tool, call, Event())
            if action.done:
                return action.output
            try:
                with self.options(idempotency_key=None):  # The key is this call's, and not for any that it makes.
                    output = call.run(function, action.arguments)
                if inspect.iscoroutine(output):
                    output.close()
                    raise NoEffectError(f"{tool} returned a coroutine. Decorate the async function itself.")
            except Exception as failure:
                self._fail(action, failure)
                raise
            self._finish(action, "succeeded", output)
            return output

        @functools.wraps(function)
        async def async_wrapper(*args: object, **kwargs: object) -> object:
            call = Call(signature.bind(*args, **kwargs), kept)
            action = await self._begin_off_loop(tool, call)
            if action.done:
                return action.output
            try:
                with self.options(idempotency_key=None):
                    output = await call.run(function, action.arguments)
            except Exception as failure:
                await off_loop(functools.partial(self._fail, action, failure))
                raise
            await off_loop(lambda: self._finish(action, "succeeded", output))
            return output

        return async_wrapper if inspect.iscoroutinefunction(function) else wrapper

    def _propose(self, call: dict[str, Any], given: Options, stop: Event | None = None) -> _Proposal:
        options = self._options.get(Options()) | given
        if unknown := options.keys() - Options.__optional_keys__:
            raise TypeError(f"There is no option {min(unknown)}.")
        key = (options.get("idempotency_key") or "").strip() or None
        own_key = key is None and not _has_id(call.get("tool_call", {}))
        if own_key:
            key = f"auto-{uuid.uuid4()}"
        body = _json.encode(call | {name: options.get(name) or "" for name in ("run", "reason", "on_behalf_of")})
        try:
            action = self._send("/v1/actions", action_of, self._retry_for, body=body, idempotency_key=key, stop=stop)
        except RequestError as error:
            if error.unconfirmed:
                raise InterruptedActionError(None, key, error) from error
            raise
        return _Proposal(action, key, own_key, options.get("on_pending") or (lambda _: None), options.get("on_question"))

    def _poll(self, action_id: str, until: str, stop: Event | None = None) -> Action:
        path = f"{_path(action_id)}?wait={LONG_POLL}&until={until}"
        return self._send(path, action_of, self._wait_retry_for, stop=stop)

    def _follow(self, proposal: _Proposal) -> Action:
        """Return an action that Twokey runs, once it is done."""
        action = proposal.action
        with _in_sight(proposal):
            while not (action.done or action.status == "pending" or action.run_by):
                action = self._poll(action.id, "pending")
            if action.done:
                return action
            if action.run_by:
                with suppress(RequestError):  # No one would start it, so it can only expire.
                    action = self.cancel(action.id)
                raise RunByError(action)
            proposal.on_pending(action)
            action = self._answer_questions(action, proposal)
            return action if action.done else self.wait(action.id)

    def _answer_questions(self, action: Action, proposal: _Proposal, stop: Event | None = None) -> Action:
        """Follow an action until it is done or its agent can start it, unless there is no one to answer."""
        offered: set[str] = set()
        while proposal.on_question and not action.done and not (action.run_by and action.status in ("approved", "running")):
            question = next((question for question in action.questions if question["id"] not in offered), None)
            if question is None:
                # One that was left unanswered would end every wait for a question at once.
                action = self._poll(action.id, "approved" if action.questions else "question", stop)
                continue
            offered.add(question["id"])
            text = proposal.on_question(action, question)
            if text is not None and text.strip():
                action = self._answer_unless_late(action, question, text)
        return action

    def _answer_unless_late(self, action: Action, question: Question, text: str) -> Action:
        try:
            return self.answer(action.id, question["id"], text)
        except ProblemError as problem:
            if problem.code != "no_open_question":
                raise
            return self.get(action.id)

    def _begin(self, tool: str, call: Call, stop: Event) -> Action:
        """Return the running action, which is then this caller's to run, or one that had already succeeded."""
        proposal = self._propose({"tool": tool, "arguments": call.proposed}, Options(), stop)
        action = proposal.action
        with _in_sight(proposal):
            while True:
                action = self._await_decision(action, proposal, stop)
                if not action.run_by and action.policy_version and action.status != "denied":
                    raise RunByError(action)
                if action.done:
                    return _succeeded(action)
                try:
                    path = _path(action.id) + "/start"
                    return self._send(path, functools.partial(_running, action.id), self._retry_for, body=b"{}", stop=stop)
                except ProblemError as refusal:
                    action = self._after_refused_start(proposal, refusal, stop)

    def _await_decision(self, action: Action, proposal: _Proposal, stop: Event) -> Action:
        while action.status == "submitted":
            action = self._poll(action.id, "pending", stop)
        if action.status == "pending" and action.run_by:
            proposal.on_pending(action)
            action = self._answer_questions(action, proposal, stop)
            while action.status in ("submitted", "pending"):
                action = self._poll(action.id, "approved", stop)
        return action

    def _after_refused_start(self, proposal: _Proposal, refusal: ProblemError, stop: Event) -> Action:
        if refusal.code == "already_started" and refusal.unconfirmed and proposal.own_key:
            # The lost answer was this call's, so nothing has run. Saying so frees the action's targets.
            return self.report(proposal.action.id, "failed", "It was not run: the answer to start it was lost.")
        if refusal.code == "not_ready":
            stop.wait(max(refusal.retry_after, FIRST_BACK_OFF))
        elif refusal.code not in ("not_approved", "not_run_by_agent"):
            raise refusal
        return self.get(proposal.action.id)

    async def _begin_off_loop(self, tool: str, call: Call) -> Action:
        stop = Event()
        begun = in_thread(lambda: self._begin(tool, call, stop))

        def give_back() -> None:
            if not (action := begun.result()).done:
                self.report(action.id, "failed", "It was not run: its caller had left.")

        try:
            return await asyncio.wrap_future(begun)
        except asyncio.CancelledError:
            stop.set()
            in_thread(give_back)
            raise

    def _fail(self, action: Action, failure: Exception) -> None:
        why = str(failure) or type(failure).__name__
        if not isinstance(failure, NoEffectError):
            if action.must_report:
                raise UnknownOutcomeError(action, why) from failure
            why = f"The function failed with {type(failure).__name__}."  # Its text may hold a secret.
        self._finish(action, "failed", why)

    def _finish(self, action: Action, outcome: Outcome, output: object) -> None:
        try:
            self.report(action.id, outcome, output)
        except RequestError as error:
            raise UnreportedError(action, outcome, output, error) from error


def _path(action_id: str) -> str:
    return "/v1/actions/" + quote(action_id, safe="")


def _has_id(call: Mapping[str, Any]) -> bool:
    """The server takes a raw call that has an id for its own repeat."""
    if call.get("type") == "function_call":
        return bool(call.get("call_id"))
    if call.get("type") or call.get("function"):
        return bool(call.get("id"))
    for part, field in (("functionCall", "id"), ("toolUse", "toolUseId")):
        if isinstance(call.get(part), Mapping):
            return bool(call[part].get(field))
    return False


@contextmanager
def _in_sight(proposal: _Proposal) -> Iterator[None]:
    try:
        yield
    except RequestError as error:
        raise InterruptedActionError(proposal.action.id, proposal.key, error) from error


def _running(action_id: str, reply: dict[str, Any]) -> Action:
    action = action_of(reply)
    if action.id != action_id or action.status != "running":
        raise ValueError("The reply to a request to start is not the running action.")
    return action


def _succeeded(action: Action) -> Action:
    if action.status == "unknown":
        raise UnknownOutcomeError(action, action.message)
    if action.status != "succeeded":
        raise UnsuccessfulError(action)
    return action
