// An agent on OpenAI's chat completions: node openai.mjs "Refund order #1042"
// Set MODEL, MODEL_KEY, and MODEL_URL to the whole address of /v1/chat/completions.
import { definitions, setting, toolResult } from "./twokey.mjs";

const run = crypto.randomUUID();
const tools = await definitions("openai");
/** @type {object[]} */
const messages = [{ role: "user", content: process.argv[2] }];

for (let turn = 0; turn < 20; turn++) {
  const response = await fetch(setting("MODEL_URL"), {
    method: "POST",
    headers: { Authorization: `Bearer ${setting("MODEL_KEY")}`, "Content-Type": "application/json" },
    body: JSON.stringify({ model: setting("MODEL"), messages, tools }),
  });
  if (!response.ok) throw new Error(await response.text());
  const { message } = (await response.json()).choices[0];
  messages.push(message);
  if (message.content) console.log(message.content);
  if (!message.tool_calls?.length) break;

  for (const call of message.tool_calls) {
    const result = await toolResult(call, run).catch((error) => {
      // Arguments that are not JSON make no action. The model can correct them.
      if (error.cause !== "invalid_arguments") throw error;
      return { role: "tool", tool_call_id: call.id, content: `Nothing was executed: ${error.message}` };
    });
    messages.push(result);
  }
}
