// An agent on Anthropic's Messages API: node anthropic.mjs "Refund order #1042"
// Set MODEL, MODEL_KEY, and MODEL_URL to the whole address of /v1/messages.
import { definitions, setting, toolResult } from "./twokey.mjs";

const run = crypto.randomUUID();
const tools = await definitions("anthropic");
/** @type {object[]} */
const messages = [{ role: "user", content: process.argv[2] }];

for (let turn = 0; turn < 20; turn++) {
  const response = await fetch(setting("MODEL_URL"), {
    method: "POST",
    headers: { "x-api-key": setting("MODEL_KEY"), "anthropic-version": "2023-06-01", "Content-Type": "application/json" },
    body: JSON.stringify({ model: setting("MODEL"), max_tokens: 4096, messages, tools }),
  });
  if (!response.ok) throw new Error(await response.text());
  const { content, stop_reason } = await response.json();

  const results = [];
  for (const block of content) {
    if (block.type === "text") console.log(block.text);
    // With any other stop reason, a call may have been cut short.
    if (block.type === "tool_use" && stop_reason === "tool_use") results.push(await toolResult(block, run));
  }
  if (results.length === 0) break;
  messages.push({ role: "assistant", content }, { role: "user", content: results });
}
