"""Makes the calls of e2e/clients_test.go, one a line. With the argument async, a tool's function is async."""

import asyncio
import json
import sys
from decimal import Decimal
from typing import Any

import twokey

KINDS: dict[type[Exception], str] = {
    twokey.UnsuccessfulError: "unsuccessful",
    twokey.UnknownOutcomeError: "unknown",
    twokey.InterruptedActionError: "interrupted",
    twokey.UnreportedError: "unreported",
    twokey.RunByError: "run_by",
    twokey.ProblemError: "problem",
    twokey.NoEffectError: "own",
    TimeoutError: "own",
}


def say(**fields: object) -> None:
    print(json.dumps(fields, default=float), flush=True)


def call(order: dict[str, Any], ran: list[object]) -> object:
    def function(**arguments: object) -> object:
        ran.append(arguments)
        if order["function"] == "fails":
            raise TimeoutError("it broke")
        if order["function"] == "declines":
            raise twokey.NoEffectError("it broke")
        outputs = {"floods": "é" * 2**19, "cuts": "cut \ud83d", "nests": json.loads("[" * 99 + "]" * 99)}
        return float("nan") if order["function"] == "garbles" else outputs.get(order["function"], "sent")

    async def async_function(**arguments: object) -> object:
        await asyncio.sleep(0)
        return function(**arguments)

    client = twokey.Twokey(order["url"], retry_for=order["retry_for"], wait_retry_for=order["retry_for"])
    options = twokey.Options(run=order["run"], idempotency_key=order["key"], on_pending=lambda action: say(pending=action.id))
    if order["answers"]:
        options["on_question"] = lambda _, question: question["text"].removeprefix("Pass")
    with client.options(**options):
        if order["method"] == "do":
            return client.do(order["tool"], order["input"]).output
        if order["method"] == "raw":
            return client.tool_result(order["input"])
        if "async" in sys.argv:
            output = asyncio.run(client.tool(name=order["tool"])(async_function)(**order["input"]))
        else:
            output = client.tool(name=order["tool"])(function)(**order["input"])
        return None if order["function"] else output


for line in sys.stdin.buffer:
    calls: list[object] = []
    try:
        say(value=call(json.loads(line, parse_float=Decimal), calls), ran=calls)
    except tuple(KINDS) as error:
        say(error=KINDS[type(error)], value=str(error), key=getattr(error, "idempotency_key", None), ran=calls)
