"""An agent on OpenAI's Responses API: python3 agent.py "Refund order #1042"

Set TWOKEY_URL, TWOKEY_KEY, MODEL, MODEL_KEY, and MODEL_URL to the whole address of /v1/responses.
"""

import json
import sys
import uuid
from os import environ
from typing import Any
from urllib.request import Request, urlopen

from twokey import Action, Twokey


def ask_model(items: list[dict[str, Any]], tools: list[dict[str, Any]]) -> list[dict[str, Any]]:
    headers = {"Authorization": f"Bearer {environ['MODEL_KEY']}", "Content-Type": "application/json"}
    body = json.dumps({"model": environ["MODEL"], "input": items, "tools": tools}).encode()
    with urlopen(Request(environ["MODEL_URL"], body, headers), timeout=300) as response:
        return list(json.load(response)["output"])


def show_link(action: Action) -> None:
    print("Waiting for review:", action.review_url, file=sys.stderr)


def main(task: str) -> None:
    twokey, run = Twokey(), str(uuid.uuid4())
    tools = twokey.tool_definitions("openai-responses")
    items: list[dict[str, Any]] = [{"role": "user", "content": task}]
    for _ in range(20):
        output = ask_model(items, tools)
        for item in output:
            if item["type"] == "message":
                print("".join(part.get("text", "") for part in item["content"]))
        calls = [item for item in output if item["type"] == "function_call"]
        if not calls:
            break
        items += output + [twokey.tool_result(call, run=run, on_pending=show_link) for call in calls]


if __name__ == "__main__":
    main(sys.argv[1])
