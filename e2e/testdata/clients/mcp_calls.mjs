// Lists a server's tools and makes some calls with an official client, and prints all that it got as JSON.
// It reads {version, server, calls} on standard input. The server is a URL or a command.
import { json } from "node:stream/consumers";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { Client as ClientV1 } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport as HTTPTransportV1 } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

/**
 * @typedef {object} Job
 * @property {1 | 2} version
 * @property {{url: string} | {command: string, args: string[], env: Record<string, string>}} server
 * @property {{name: string, arguments: Record<string, unknown>}[]} calls
 */
const { version, server, calls } = /** @type {Job} */ (await json(process.stdin));

async function connect() {
  const self = { name: "test", version: "1" };
  const options = { requestInit: { headers: { Authorization: `Bearer ${process.env.AGENT_KEY}` } } };
  if (version === 2 && "url" in server) {
    const client = new Client(self, { versionNegotiation: { mode: "auto" } });
    await client.connect(new StreamableHTTPClientTransport(new URL(server.url), options));
    return client;
  }
  const client = new ClientV1(self);
  await client.connect("url" in server ? new HTTPTransportV1(new URL(server.url), options) : new StdioClientTransport(server));
  return client;
}

const client = await connect();
const { tools } = await client.listTools();
const results = [];
for (const call of calls) {
  results.push(await client.callTool(call));
}
console.log(JSON.stringify({ tools, results }));
await client.close();
