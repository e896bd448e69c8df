// Twokey's tools in the Vercel AI SDK: npm install ai zod
//
//   console.log(await answer(yourModel, "Refund order #1042", "ticket-17"));
import { generateText, jsonSchema, stepCountIs, tool } from "ai";
import { Twokey } from "twokey";

/** @typedef {{name: string, description: string, input_schema: import("ai").JSONSchema7}} Definition */

const twokey = new Twokey();

/** @param {import("twokey").Action} action */
const onPending = (action) => console.error(`Waiting for review: ${action.review_url}`);

/** @param {import("ai").LanguageModel} model @param {string} prompt @param {string} run */
export async function answer(model, prompt, run) {
  /** @type {unknown} */
  let failure;
  /** @type {import("ai").ToolSet} */
  const tools = {};
  /** @type {Definition[]} */
  const definitions = await twokey.toolDefinitions("anthropic", run);
  for (const { name, description, input_schema } of definitions) {
    tools[name] = tool({
      description,
      // Twokey checks the arguments, so that a bad call is audited and the model is told why.
      inputSchema: jsonSchema(input_schema),
      async execute(input, { toolCallId, abortSignal }) {
        try {
          const call = { type: "tool_use", id: toolCallId, name, input };
          return (await twokey.toolResult(call, { run, onPending, signal: abortSignal })).content;
        } catch (error) {
          failure = error;
          throw error;
        }
      },
    });
  }
  // A model that was told of a lost connection would call again under a new id, so an error ends the run.
  const { text } = await generateText({ model, prompt, tools, stopWhen: [stepCountIs(20), () => failure !== undefined] });
  if (failure) throw failure;
  return text;
}
