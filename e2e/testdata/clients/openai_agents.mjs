// Runs an agent of the OpenAI Agents SDK that has the MCP server's tools, on the test's scripted model.
import { Agent, MCPServerStreamableHttp, OpenAIProvider, Runner, setTracingDisabled } from "@openai/agents";

setTracingDisabled(true);
const [url, baseURL] = process.argv.slice(2);
const headers = { Authorization: `Bearer ${process.env.AGENT_KEY}` };
const twokey = new MCPServerStreamableHttp({ url, requestInit: { headers } });
await twokey.connect();
const runner = new Runner({ modelProvider: new OpenAIProvider({ baseURL, apiKey: "none" }), tracingDisabled: true });
const { finalOutput } = await runner.run(new Agent({ name: "support", model: "scripted", mcpServers: [twokey] }), "Refund the desk");
console.log(finalOutput);
await twokey.close();
