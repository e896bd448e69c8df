// Makes one call with version 2 of the official client, in protocol 2026-07-28, and prints the result's text.
import assert from "node:assert/strict";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";

const [url, name, args] = process.argv.slice(2);
const client = new Client({ name: "test", version: "1" }, { versionNegotiation: { mode: "auto" } });
const headers = { Authorization: `Bearer ${process.env.AGENT_KEY}` };
await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers } }));
assert.equal(client.getNegotiatedProtocolVersion(), "2026-07-28");
const { tools } = await client.listTools();
assert.ok(tools.some((tool) => tool.name === name));
const { content } = await client.callTool({ name, arguments: JSON.parse(args) });
console.log(content.map((piece) => (piece.type === "text" ? piece.text : piece.type)).join("\n"));
await client.close();
