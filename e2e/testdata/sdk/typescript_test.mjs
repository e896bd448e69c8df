// What only JavaScript has. e2e/sdk_test.go runs this on the installed package, with a server that has its policy.
import assert from "node:assert/strict";
import { test } from "node:test";
import { InterruptedError, parseJSON, stringifyJSON, Twokey } from "twokey";

const twokey = new Twokey();

test("arguments keep their types, and further parameters stay here", async () => {
  const note = twokey.tool("note", (/** @type {{value: unknown}} */ { value }, /** @type {Date} */ when) => [value, when]);
  for (const value of [5n, -(2n ** 70n), 19.99, 6.02e23, 'a "9007199254740993" \\', [{ a: 1n, b: 1 }]]) {
    const when = new Date();
    assert.deepEqual(await note({ value }, when), [value, when]);
  }
});

test("what would change on the way is not sent", async () => {
  for (const value of [2 ** 53, Number.NaN, new Date(), new Map(), () => 1]) {
    await assert.rejects(twokey.submit("note", { value }), TypeError);
  }
});

test("JSON keeps every digit", () => {
  const text = '{"a":[9007199254740993,-9007199254740993,9007199254740991,0.5,1e+21],"9007199254740993":"\\"9007199254740993"}';
  assert.equal(stringifyJSON(parseJSON(text)), text);
  const long = JSON.stringify('"'.repeat(2 ** 20));
  assert.equal(stringifyJSON(parseJSON(long)), long);
  assert.throws(() => parseJSON(long.slice(0, -1)), SyntaxError);
});

test("a generator and mistakes in the settings are named", () => {
  assert.throws(() => twokey.tool("note", async function* () {}), /generator/);
  assert.throws(() => new Twokey({ url: "localhost:1" }), /a URL/);
  assert.throws(() => new Twokey({ key: "" }), /TWOKEY_KEY/);
  assert.throws(() => new Twokey({ key: "k\ney" }), /control/);
});

test("an aborted call runs nothing, and its action stays", async () => {
  const caller = new AbortController();
  const mail = twokey.tool(
    "mail",
    (/** @type {{to: string}} */ _) => assert.fail("it ran"),
    ({ to }) => ({ run: to, signal: caller.signal, onPending: () => setImmediate(() => caller.abort()) }),
  );
  const error = await mail({ to: "ann" }).catch((/** @type {unknown} */ thrown) => thrown);
  assert.ok(error instanceof InterruptedError && error.actionId);
  const { status, run } = await twokey.get(error.actionId);
  assert.deepEqual([status, run], ["pending", "ann"]);
  await twokey.cancel(error.actionId);
  assert.equal((await twokey.wait(error.actionId)).status, "cancelled");
});
