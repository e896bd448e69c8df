"""An agent on OpenAI's Responses API, with only the standard library: python3 agent.py "Refund order #1042"

Set TWOKEY_URL, TWOKEY_KEY, MODEL, MODEL_KEY, and MODEL_URL to the whole address of /v1/responses.
"""

import json
import sys
import uuid
from os import environ
from urllib.error import HTTPError
from urllib.request import Request, urlopen


def request(url, key, body=None):
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
    data = None if body is None else json.dumps(body).encode()
    with urlopen(Request(url, data, headers), timeout=300) as response:
        return json.load(response)


def twokey(path, body=None):
    return request(environ["TWOKEY_URL"].rstrip("/") + path, environ["TWOKEY_KEY"], body)


def tool_result(call, run):
    """Propose a model's call, and wait through any review. The same call in the same run is the same action."""
    try:
        action = twokey("/v1/actions?wait=25&until=pending", {"tool_call": call, "run": run})
    except HTTPError as error:
        if error.code != 422:
            raise
        # A malformed call makes no action. The model can correct it.
        detail = json.load(error)["detail"]
        return {"type": "function_call_output", "call_id": call["call_id"], "output": f"Nothing was executed: {detail}"}
    if not action["done"]:
        print("Waiting for review:", action["review_url"], file=sys.stderr)
    while not action["done"]:
        action = twokey(f"/v1/actions/{action['id']}?wait=25")
    return action["tool_result"]


def main(task):
    run = str(uuid.uuid4())
    tools = twokey("/v1/tools?format=openai-responses")["items"]
    items = [{"role": "user", "content": task}]
    for _ in range(20):
        body = {"model": environ["MODEL"], "input": items, "tools": tools}
        output = request(environ["MODEL_URL"], environ["MODEL_KEY"], body)["output"]
        for item in output:
            if item["type"] == "message":
                print("".join(part.get("text", "") for part in item["content"]))
        results = [tool_result(item, run) for item in output if item["type"] == "function_call"]
        if not results:
            break
        items += output + results


if __name__ == "__main__":
    main(sys.argv[1])
