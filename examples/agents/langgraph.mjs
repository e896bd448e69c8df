// Twokey's tools in LangGraph.js: npm install @langchain/core @langchain/langgraph
//
//   const agent = await buildAgent(yourChatModel);
//   await agent.invoke({ messages: ["Refund order #1042"] }, { configurable: { thread_id: "ticket-17" } });
import { tool } from "@langchain/core/tools";
import { MessagesAnnotation, START, StateGraph } from "@langchain/langgraph";
import { ToolNode, toolsCondition } from "@langchain/langgraph/prebuilt";
import { Twokey } from "twokey";

/** @typedef {{type: "function", function: {name: string, description: string}}} Definition */

const twokey = new Twokey();

/** @param {import("twokey").Action} action */
const onPending = (action) => console.error(`Waiting for review: ${action.review_url}`);

/**
 * The thread is the run. The call's id goes along, so a replayed step runs nothing twice if the model gave one.
 * @param {Definition} definition
 */
function twokeyTool({ function: { name, description } }) {
  /** @param {unknown} input @param {import("@langchain/core/tools").ToolRunnableConfig} config */
  const propose = async (input, config) => {
    const call = { type: "tool_use", id: config.toolCall?.id, name, input };
    return (await twokey.toolResult(call, { run: config.configurable?.thread_id, onPending, signal: config.signal })).content;
  };
  // Twokey checks the arguments, so that a bad call is audited and the model is told why.
  return tool(propose, { name, description, schema: { type: "object" } });
}

/** @param {import("@langchain/core/language_models/chat_models").BaseChatModel} model */
export async function buildAgent(model) {
  if (!model.bindTools) throw new Error("The model cannot call tools.");
  /** @type {Definition[]} */
  const tools = await twokey.toolDefinitions("openai");
  const withTools = model.bindTools(tools);
  return (
    new StateGraph(MessagesAnnotation)
      .addNode("model", async ({ messages }) => ({ messages: [await withTools.invoke(messages)] }))
      // A model that was told of a lost connection would call again under a new id, and that could pay twice.
      .addNode("tools", new ToolNode(tools.map(twokeyTool), { handleToolErrors: false }))
      .addEdge(START, "model")
      .addConditionalEdges("model", toolsCondition)
      .addEdge("tools", "model")
      .compile()
  );
}
