// An agent on Anthropic's Messages API: node anthropic.mjs "Refund order #1042"
// Set TWOKEY_URL, TWOKEY_KEY, MODEL, MODEL_KEY, and MODEL_URL to the whole address of /v1/messages.
import { parseJSON, stringifyJSON, Twokey } from "twokey";

/** @typedef {{content: {type: string, text?: string}[], stop_reason: string}} Reply */

const { MODEL, MODEL_KEY, MODEL_URL } = process.env;
if (!MODEL || !MODEL_KEY || !MODEL_URL) throw new Error("Set MODEL, MODEL_KEY and MODEL_URL.");

const twokey = new Twokey();
/** @type {import("twokey").Options} */
const options = { run: crypto.randomUUID(), onPending: (action) => console.error(`Waiting for review: ${action.review_url}`) };
const tools = await twokey.toolDefinitions("anthropic");
/** @type {object[]} */
const messages = [{ role: "user", content: process.argv[2] }];

for (let turn = 0; turn < 20; turn++) {
  const response = await fetch(MODEL_URL, {
    method: "POST",
    headers: { "x-api-key": MODEL_KEY, "anthropic-version": "2023-06-01", "Content-Type": "application/json" },
    body: stringifyJSON({ model: MODEL, max_tokens: 4096, messages, tools }),
  });
  if (!response.ok) throw new Error(await response.text());
  // JSON.parse would round a 64-bit id in a call's input.
  const { content, stop_reason } = /** @type {Reply} */ (parseJSON(await response.text()));

  const results = [];
  for (const block of content) {
    if (block.type === "text") console.log(block.text);
    // With any other stop reason, a call may have been cut short.
    if (block.type === "tool_use" && stop_reason === "tool_use") results.push(await twokey.toolResult(block, options));
  }
  if (results.length === 0) break;
  messages.push({ role: "assistant", content }, { role: "user", content: results });
}
