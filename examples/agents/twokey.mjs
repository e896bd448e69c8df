// All that the JavaScript examples need of Twokey. Set TWOKEY_URL, and TWOKEY_KEY to the agent's key.

/** @typedef {{id: string, done: boolean, review_url: string, tool_result: {content: string}}} Action */

/** @param {string} name */
export function setting(name) {
  const value = process.env[name];
  if (!value) throw new Error(`Set ${name}.`);
  return value;
}

/** @param {string} path @param {object} [body] */
async function request(path, body) {
  const response = await fetch(new URL(path, setting("TWOKEY_URL")), {
    method: body ? "POST" : "GET",
    headers: { Authorization: `Bearer ${setting("TWOKEY_KEY")}`, "Content-Type": "application/json" },
    body: JSON.stringify(body),
  });
  if (response.ok) return response.json();
  const problem = await response.json().catch(() => ({ detail: `Twokey answered ${response.status}.` }));
  throw new Error(problem.detail, { cause: problem.code });
}

/** @param {"openai" | "openai-responses" | "anthropic"} format */
export async function definitions(format) {
  return (await request(`/v1/tools?format=${format}`)).items;
}

/**
 * Proposes a model's call, waits through any review, and returns the message that answers it.
 * If this throws, it is safe to call again only if the call has an id: that, in the same run, is the same action.
 * @param {object} call @param {string} run
 */
export async function toolResult(call, run) {
  /** @type {Action} */
  let action = await request("/v1/actions?wait=25&until=pending", { tool_call: call, run });
  if (!action.done) console.error(`Waiting for review: ${action.review_url}`);
  while (!action.done) action = await request(`/v1/actions/${action.id}?wait=25`);
  return action.tool_result;
}
