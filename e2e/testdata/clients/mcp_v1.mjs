// Makes one call with version 1 of the official SDK, and prints the listed tools and the result as JSON.
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { CallToolResultSchema } from "@modelcontextprotocol/sdk/types.js";

const [url, name, args] = process.argv.slice(2);
const client = new Client({ name: "test", version: "1" });
const headers = { Authorization: `Bearer ${process.env.AGENT_KEY}` };
await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers } }));
const { tools } = await client.listTools();
const { content, isError = false } = CallToolResultSchema.parse(await client.callTool({ name, arguments: JSON.parse(args) }));
const text = content[0].type === "text" ? content[0].text : null;
console.log(JSON.stringify({ tools: tools.map((tool) => tool.name), isError, text }));
await client.close();
