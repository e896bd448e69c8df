"""Requests that are safe to repeat, and their retries."""

import http.client
import json
import random
import ssl
import time
import urllib.request
from collections.abc import Callable
from email.utils import parsedate_to_datetime
from threading import Event
from typing import Any, TypeVar
from urllib.parse import urlsplit

from ._errors import ProblemError, RequestError

Reply = TypeVar("Reply")

# This ends an attempt on a connection that has gone silent. It is well over a long poll.
ATTEMPT_TIMEOUT = 60.0
FIRST_BACK_OFF = 0.1
MAX_BACK_OFF = 5.0
PASSING_STATUSES = (429, 502, 503, 504)


class Sender:
    def __init__(self, url: str, key: str, ssl_context: ssl.SSLContext | None) -> None:
        address = urlsplit(url)
        if address.scheme not in ("http", "https") or not address.hostname or address.port == 0 or "@" in address.netloc:
            raise ValueError("The server's address (TWOKEY_URL) must be a URL such as https://twokey.example.")
        if not key:
            raise ValueError("Give the agent's key, or set TWOKEY_KEY.")
        self._url = url.rstrip("/")
        self._authorization = _header("The agent's key", f"Bearer {key}")
        # With only these handlers, no redirect is followed. One would hand the key to another host.
        self._opener = urllib.request.OpenerDirector()
        if address.hostname not in ("localhost", "127.0.0.1", "::1"):
            self._opener.add_handler(urllib.request.ProxyHandler())
        self._opener.add_handler(urllib.request.HTTPHandler())
        self._opener.add_handler(urllib.request.UnknownHandler())
        if address.scheme == "https":
            self._opener.add_handler(urllib.request.HTTPSHandler(context=ssl_context or ssl.create_default_context()))

    def send(
        self,
        path: str,
        read: Callable[[Any], Reply],
        retry_for: float,
        *,
        body: bytes | None = None,
        idempotency_key: str | None = None,
        stop: Event | None = None,
    ) -> Reply:
        """Make attempts until one settles the request, its time is up, or stop is set. A body makes it a POST."""
        headers: dict[str, Any] = {"Authorization": self._authorization, "Content-Type": "application/json"}
        if idempotency_key:
            headers["Idempotency-Key"] = _header("The idempotency key", idempotency_key)
        stop = stop or Event()
        if stop.is_set():
            raise RequestError("The call was cancelled.")
        back_off, deadline, unanswered = FIRST_BACK_OFF, None, False
        while True:
            try:
                return _read(self._attempt(urllib.request.Request(self._url + path, body, headers)), read)
            except RequestError as error:
                pause = random.uniform(back_off / 2, back_off)
                if isinstance(error, ProblemError):
                    pause += error.retry_after
                unanswered = unanswered or not isinstance(error, ProblemError) or error.status >= 500
                deadline = deadline or time.monotonic() + retry_for
                if not _may_pass(error) or time.monotonic() + pause > deadline or stop.wait(pause):
                    error.unconfirmed = unanswered and body is not None
                    raise
            back_off = min(2 * back_off, MAX_BACK_OFF)

    def _attempt(self, request: urllib.request.Request) -> bytes:
        try:
            with self._opener.open(request, timeout=ATTEMPT_TIMEOUT) as response:
                text: bytes = response.read()
        except (OSError, http.client.HTTPException) as error:
            raise RequestError(f"Twokey did not answer: {error}") from error
        if response.status >= 300:
            raise ProblemError(response.status, _problem(text), _seconds(response.headers.get("Retry-After", "")))
        return text


def _header(what: str, value: str) -> bytes:
    if not value.isprintable():
        raise ValueError(f"{what} holds a control character.")
    return value.encode()


def _read(text: bytes, read: Callable[[Any], Reply]) -> Reply:
    try:
        return read(json.loads(text))
    except (ValueError, TypeError, KeyError) as error:
        raise RequestError("The reply is not Twokey's.") from error


def _may_pass(error: RequestError) -> bool:
    if isinstance(error, ProblemError):
        return error.status in PASSING_STATUSES
    cause = error.__cause__
    untrusted = isinstance(getattr(cause, "reason", None), ssl.SSLCertVerificationError)
    return isinstance(cause, OSError | http.client.HTTPException) and not untrusted


def _problem(text: bytes) -> dict[str, Any]:
    """A proxy's error page is an empty problem."""
    try:
        problem = json.loads(text)
    except ValueError:
        return {}
    return problem if isinstance(problem, dict) and problem.get("code") else {}


def _seconds(retry_after: str) -> float:
    if retry_after.isdecimal():
        return float(retry_after)
    try:
        return max(parsedate_to_datetime(retry_after).timestamp() - time.time(), 0)
    except ValueError:
        return 0
