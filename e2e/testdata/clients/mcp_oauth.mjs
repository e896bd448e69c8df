// Makes one call with the official client, which has no key and must find the issuer for itself. It prints the
// address that a browser would open, reads the address that the browser was sent back to, and prints the result's text.
import assert from "node:assert/strict";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { Client, StreamableHTTPClientTransport, UnauthorizedError } from "@modelcontextprotocol/client";

const [url, clientId, redirectUrl, name, args] = process.argv.slice(2);
/** @type {import("@modelcontextprotocol/client").OAuthTokens | undefined} */
let tokens;
/** @type {import("@modelcontextprotocol/client").OAuthDiscoveryState | undefined} */
let discovered;
let verifier = "";
/** @type {import("@modelcontextprotocol/client").OAuthClientProvider} */
const authProvider = {
  redirectUrl,
  clientMetadata: { redirect_uris: [redirectUrl] },
  clientInformation: () => ({ client_id: clientId }),
  tokens: () => tokens,
  saveTokens(saved) {
    tokens = saved;
  },
  discoveryState: () => discovered,
  saveDiscoveryState(saved) {
    discovered = saved;
  },
  codeVerifier: () => verifier,
  saveCodeVerifier(saved) {
    verifier = saved;
  },
  redirectToAuthorization: (address) => console.log(address.href),
};
const newTransport = () => new StreamableHTTPClientTransport(new URL(url), { authProvider });
const newClient = () => new Client({ name: "test", version: "1" }, { versionNegotiation: { mode: "auto" } });

const first = newTransport();
await assert.rejects(newClient().connect(first), UnauthorizedError);
const [callback] = await once(createInterface({ input: process.stdin }), "line");
await first.finishAuth(new URL(callback).searchParams);

const client = newClient();
await client.connect(newTransport());
const { content } = await client.callTool({ name, arguments: JSON.parse(args) });
console.log(content.map((piece) => (piece.type === "text" ? piece.text : piece.type)).join("\n"));
await client.close();
