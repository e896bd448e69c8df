"""What it takes to put a Python function behind a tool: its arguments by name, and a wait that asyncio can cancel."""

import asyncio
import contextvars
import inspect
from collections.abc import Callable, Collection
from concurrent.futures import Future
from threading import Thread
from typing import Any, TypeVar

from ._errors import NoEffectError
from ._json import typed_like

Result = TypeVar("Result")


def signature_of(function: Callable[..., object], keep: Collection[str]) -> inspect.Signature:
    """Raise TypeError for a function that cannot be a tool."""
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError("A generator cannot be a tool, since it would run after its result was reported.")
    signature = inspect.signature(function)
    for parameter in signature.parameters.values():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.POSITIONAL_ONLY):
            raise TypeError(f"A tool takes its arguments by name, and {parameter.name} takes them only by position.")
    if unknown := set(keep) - signature.parameters.keys():
        raise TypeError(f"keep lists {min(unknown)!r}, which is no parameter of the function.")
    return signature


class Call:
    """One call's arguments: those that are proposed to Twokey, and those that stay in this process."""

    def __init__(self, bound: inspect.BoundArguments, keep: Collection[str]) -> None:
        self._signature = bound.signature
        self.proposed: dict[str, Any] = {}
        self._kept: dict[str, Any] = {}
        for name, value in bound.arguments.items():
            if name in keep:
                self._kept[name] = value
            elif bound.signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD:
                self.proposed.update(value)
            else:
                self.proposed[name] = value

    def run(self, function: Callable[..., Result], approved: dict[str, Any]) -> Result:
        try:
            bound = self._signature.bind(**self._kept, **typed_like(approved, self.proposed))
        except TypeError as error:
            raise NoEffectError(f"The function does not take the approved arguments: {error}") from error
        return function(*bound.args, **bound.kwargs)


def in_thread(work: Callable[[], Result]) -> Future[Result]:
    """Give the work a thread of its own. A review can take hours, and would use up asyncio's few."""
    future: Future[Result] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    return future


async def off_loop(work: Callable[[], Result]) -> Result:
    """The work goes on if the task is cancelled."""
    return await asyncio.wrap_future(in_thread(work))
