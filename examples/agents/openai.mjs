// An agent on OpenAI's chat completions: node openai.mjs "Refund order #1042"
// Set TWOKEY_URL, TWOKEY_KEY, MODEL, MODEL_KEY, and MODEL_URL to the whole address of /v1/chat/completions.
import { Twokey } from "twokey";

const { MODEL, MODEL_KEY, MODEL_URL } = process.env;
if (!MODEL || !MODEL_KEY || !MODEL_URL) throw new Error("Set MODEL, MODEL_KEY and MODEL_URL.");

const twokey = new Twokey();
/** @type {import("twokey").Options} */
const options = { run: crypto.randomUUID(), onPending: (action) => console.error(`Waiting for review: ${action.review_url}`) };
const tools = await twokey.toolDefinitions("openai");
/** @type {object[]} */
const messages = [{ role: "user", content: process.argv[2] }];

for (let turn = 0; turn < 20; turn++) {
  const response = await fetch(MODEL_URL, {
    method: "POST",
    headers: { Authorization: `Bearer ${MODEL_KEY}`, "Content-Type": "application/json" },
    body: JSON.stringify({ model: MODEL, messages, tools }),
  });
  if (!response.ok) throw new Error(await response.text());
  const { message } = (await response.json()).choices[0];
  messages.push(message);
  if (message.content) console.log(message.content);
  if (!message.tool_calls?.length) break;
  for (const call of message.tool_calls) messages.push(await twokey.toolResult(call, options));
}
