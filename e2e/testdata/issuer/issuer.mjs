// Runs oidc-provider on loopback. Its one argument is the JSON of testenv.IssuerConfig.
import { generateKeyPairSync, randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import Provider, { errors } from "oidc-provider";

/**
 * @typedef {object} Client
 * @property {string} id
 * @property {string} [secret]
 * @property {string[]} [redirect_uris]
 * @property {import("oidc-provider").ClientAuthMethod} [auth_method]
 * @property {string} [resource]
 * @property {number} [token_seconds]
 *
 * @typedef {object} Config
 * @property {number} port
 * @property {Client[]} clients
 * @property {Record<string, Record<string, unknown>>} accounts
 * @property {string[]} resources
 * @property {string[]} scopes
 * @property {Record<string, string[]>} claims
 * @property {boolean} thin_tokens
 * @property {string[]} [userinfo]
 */

/** @type {Config} */
const config = JSON.parse(process.argv[2]);
const server = createServer();
await once(server.listen(config.port, "127.0.0.1"), "listening");
const issuer = `http://127.0.0.1:${/** @type {import("node:net").AddressInfo} */ (server.address()).port}`;

/** @param {{clientId: string}} client */
const settingsOf = (client) => config.clients.find(({ id }) => id === client.clientId);
/** @type {(ctx: unknown, token: unknown, client: {clientId: string}) => number} */
const lifetime = (_ctx, _token, client) => settingsOf(client)?.token_seconds ?? 3600;
const claimNames = Object.values(config.accounts).flatMap(Object.keys);
/** @type {Record<string, string[]>} */
const claims = { openid: ["sub"], email: ["email", "email_verified"], profile: claimNames.filter((name) => !name.startsWith("email")) };
for (const [scope, names] of Object.entries(config.claims)) claims[scope] = [...(claims[scope] ?? []), ...names];

/** @type {(id: string, use: string) => import("oidc-provider").AccountClaims} */
const claimsOf = (id, use) => {
  const given = Object.entries(config.accounts[id]).filter(([name]) => use !== "userinfo" || (config.userinfo?.includes(name) ?? true));
  return { ...Object.fromEntries(given), sub: id };
};

const provider = new Provider(issuer, {
  clients: config.clients.map(({ id, secret, redirect_uris = [], auth_method }) => ({
    client_id: id,
    client_secret: secret,
    redirect_uris,
    token_endpoint_auth_method: auth_method ?? (secret ? "client_secret_basic" : "none"),
    response_types: redirect_uris.length ? ["code"] : [],
    grant_types: [...(redirect_uris.length ? ["authorization_code", "refresh_token"] : []), ...(secret ? ["client_credentials"] : [])],
  })),
  jwks: { keys: [generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" })] },
  cookies: { keys: [randomUUID()] },
  scopes: ["openid", "offline_access", ...config.scopes],
  claims,
  conformIdTokenClaims: config.thin_tokens,
  ttl: { AccessToken: lifetime, ClientCredentials: lifetime, IdToken: lifetime, RefreshToken: 3600, Grant: 3600, Session: 3600, Interaction: 3600 },
  findAccount: (_ctx, id) => config.accounts[id] && { accountId: id, claims: (use) => claimsOf(id, use) },
  extraTokenClaims: (_ctx, token) => ("accountId" in token ? config.accounts[token.accountId] : undefined),
  features: {
    devInteractions: { enabled: false },
    clientCredentials: { enabled: true },
    introspection: { enabled: true, allowedPolicy: () => true },
    resourceIndicators: {
      defaultResource: (_ctx, client) => settingsOf(client)?.resource,
      useGrantedResource: () => true,
      getResourceServerInfo(_ctx, resource) {
        if (!config.resources.includes(resource)) throw new errors.InvalidTarget();
        return { audience: resource, scope: config.scopes.join(" "), accessTokenFormat: "jwt" };
      },
    },
  },
  // Everyone consents to whatever is asked.
  async loadExistingGrant({ oidc }) {
    const grant = new oidc.provider.Grant({ clientId: oidc.client?.clientId, accountId: oidc.session?.accountId });
    const scopes = String(oidc.params?.scope ?? "");
    grant.addOIDCScope(scopes);
    for (const resource of config.resources) grant.addResourceScope(resource, scopes);
    await grant.save();
    return grant;
  },
});
provider.on("grant.success", ({ oidc }) => console.log(`granted to ${oidc.client?.clientId}.`));
provider.on("server_error", (_ctx, error) => console.error(error));

// A test changes an account, as the provider's admin would.
provider.use(async (ctx, next) => {
  if (ctx.method !== "PUT" || ctx.path !== "/account") return next();
  config.accounts[String(ctx.query.id)] = /** @type {Record<string, unknown>} */ (await json(ctx.req));
  ctx.status = 204;
});

// Signing in is choosing an account: by login_hint, or by a link on the page.
provider.use(async (ctx, next) => {
  if (!ctx.path.startsWith("/interaction/")) return next();
  const { params, session } = await provider.interactionDetails(ctx.req, ctx.res);
  const accountId = ctx.query.account ?? params.login_hint;
  if (typeof accountId === "string") {
    return ctx.redirect(await provider.interactionResult(ctx.req, ctx.res, { login: { accountId }, consent: {} }));
  }
  const links = Object.keys(config.accounts).map(encodeURIComponent).map((id) => `<li><a id="${id}" href="?account=${id}">${id}</a>`);
  ctx.type = "html";
  ctx.body = `<!doctype html><title>Sign in</title><h1>Sign in${session ? " again" : ""}</h1><ul>${links.join("")}</ul>`;
});

server.on("request", provider.callback());
console.log(`issuer ${issuer} is ready`);
