// An MCP server over stdio with the flaws of published ones: a banner, an exit on any request
// before `initialize`, and tools that bend the specification. It writes JSON by hand, to keep large numbers whole.
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";

const tools = `[
  {"name": "stock/reserve", "annotations": {"readOnlyHint": "true"}, "inputSchema": {"type": "object", "required": null, "properties": {
    "sku": {"enum": [1234567890123456789]}, "count": {"type": "number", "minimum": 0, "exclusiveMinimum": true}, "note": true,
    "mail": {"type": "string", "pattern": "^(?!-)[a-z.-]+@[a-z.]+$"}, "at": {"type": "string", "format": "date-time"}}}},
  {"name": "track", "inputSchema": {"type": "object"},
    "outputSchema": {"type": "object", "properties": {"parcel": {"type": "string"}}, "required": ["parcel"]}},
  {"name": "give", "description": null, "inputSchema": {"type": "object"}, "outputSchema": {"type": "object", "required": null}},
  {"name": "research", "inputSchema": {"type": "object"}, "execution": {"taskSupport": "required"}}
]`.replaceAll("\n", "");

const file = process.env.RESULT_FILE;
const fixed = file ? JSON.parse(readFileSync(file, "utf8")) : undefined;

console.log("Parcels 1.0 is ready");
let initialized = false;
for await (const line of createInterface({ input: process.stdin })) {
  /** @type {{id?: number, method: string, params: {name: string, arguments: {result: unknown}}}} */
  const { id, method, params } = JSON.parse(line);
  const answer = (/** @type {string} */ result) => console.log(`{"jsonrpc": "2.0", "id": ${id}, "result": ${result}}`);
  if (method === "initialize") {
    initialized = true;
    answer(`{"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "parcels", "version": "1"}}`);
  } else if (!initialized) {
    process.exit(1);
  } else if (method === "tools/list") {
    answer(`{"tools": ${tools}}`);
  } else if (method === "tools/call") {
    console.log({ calling: params.name });
    // It gives the result that it is told to, or else the request as it came.
    answer(JSON.stringify(fixed ?? params.arguments.result ?? { content: [{ type: "text", text: line }] }));
  }
}
