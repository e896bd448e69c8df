// An agent of the OpenAI Agents SDK: npm install @openai/agents zod, then node openai-agents.mjs "Refund order #1042"
// Set TWOKEY_URL, TWOKEY_KEY, MODEL, MODEL_KEY, and for another provider MODEL_URL, up to and with /v1.
import { Agent, OpenAIProvider, Runner, tool } from "@openai/agents";
import { Twokey } from "twokey";

/** @typedef {{type: "object", properties: Record<string, object>, required: string[], additionalProperties: true}} Schema */
/** @typedef {{name: string, description: string, parameters: Schema}} Definition */

const twokey = new Twokey();
/** @type {import("twokey").Options} */
const options = { run: crypto.randomUUID(), onPending: (action) => console.error(`Waiting for review: ${action.review_url}`) };

/** @type {Definition[]} */
const definitions = await twokey.toolDefinitions("openai-responses");
const tools = definitions.map(({ name, description, parameters }) =>
  tool({
    name,
    description,
    parameters,
    strict: false,
    // A model that was told of a lost connection would call again under a new id, so an error ends the run.
    errorFunction: null,
    async execute(input, _context, details) {
      const call = {
        type: "function_call",
        name,
        call_id: details?.toolCall?.callId,
        arguments: details?.toolCall?.arguments ?? input,
      };
      return (await twokey.toolResult(call, options)).output;
    },
  }),
);

const { MODEL, MODEL_KEY, MODEL_URL } = process.env;
const modelProvider = new OpenAIProvider({ baseURL: MODEL_URL, apiKey: MODEL_KEY });
const runner = new Runner({ modelProvider, tracingDisabled: true });
const { finalOutput } = await runner.run(new Agent({ name: "support", model: MODEL, tools }), process.argv[2]);
console.log(finalOutput);
