// Runs the Vercel AI SDK example with a model that takes its turns from the test's script.
import { MockLanguageModelV4 } from "ai/test";
import { answer } from "./examples/vercel-ai.mjs";

const model = new MockLanguageModelV4({
  async doGenerate({ prompt, tools }) {
    const response = await fetch(String(process.env.MODEL_URL), { method: "POST", body: JSON.stringify({ prompt, tools }) });
    const part = await response.json();
    return {
      content: [part],
      finishReason: { unified: part.type === "text" ? "stop" : "tool-calls", raw: undefined },
      usage: { inputTokens: { total: 1, noCache: 1, cacheRead: 0, cacheWrite: 0 }, outputTokens: { total: 1, text: 1, reasoning: 0 } },
      warnings: [],
    };
  },
});
console.log(await answer(model, process.argv[2], "ticket-17"));
