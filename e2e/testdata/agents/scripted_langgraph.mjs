// Runs the LangGraph example with a chat model that takes its turns from the test's script.
// The link `examples` puts the example below e2e/node_modules, for a Node.js that preserves links.
import { BaseChatModel } from "@langchain/core/language_models/chat_models";
import { AIMessage, ToolMessage } from "@langchain/core/messages";
import { convertToOpenAITool } from "@langchain/core/utils/function_calling";
import { buildAgent } from "./examples/langgraph.mjs";

class ScriptedModel extends BaseChatModel {
  /** @type {object[]} */
  tools = [];

  _llmType() {
    return "scripted";
  }

  /** @param {import("@langchain/core/language_models/chat_models").BindToolsInput[]} tools */
  bindTools(tools) {
    this.tools = tools.map((tool) => convertToOpenAITool(tool));
    return this;
  }

  /** @param {import("@langchain/core/messages").BaseMessage[]} history */
  async _generate(history) {
    const messages = history.map((message) => ({
      type: message.type,
      content: message.content,
      tool_call_id: ToolMessage.isInstance(message) ? message.tool_call_id : undefined,
    }));
    const response = await fetch(String(process.env.MODEL_URL), { method: "POST", body: JSON.stringify({ messages, tools: this.tools }) });
    return { generations: [{ text: "", message: new AIMessage(await response.json()) }] };
  }
}

const agent = await buildAgent(new ScriptedModel({}));
const { messages } = await agent.invoke({ messages: [process.argv[2]] }, { configurable: { thread_id: "ticket-17" } });
console.log(messages.at(-1)?.content);
