// Makes the calls of e2e/clients_test.go, one a line.
import { createInterface } from "node:readline";
import * as twokey from "twokey";

/**
 * @typedef {{url: string, retry_for: number, run: string, key: string, method: string, tool: string, input: object, function: string,
 *   answers: boolean}} Order
 */

/** @type {Record<string, string>} */
const kinds = {
  UnsuccessfulError: "unsuccessful",
  UnknownOutcomeError: "unknown",
  InterruptedError: "interrupted",
  UnreportedError: "unreported",
  RunByError: "run_by",
  ProblemError: "problem",
  NoEffectError: "own",
  RangeError: "own",
};

/** @param {object} fields */
const say = (fields) => console.log(twokey.stringifyJSON(fields));

/** @param {Order} order @param {object[]} ran */
async function call(order, ran) {
  /** @param {object} args */
  async function run(args) {
    ran.push(args);
    if (order.function === "fails") throw new RangeError("it broke");
    if (order.function === "declines") throw new twokey.NoEffectError("it broke");
    /** @type {Record<string, unknown>} */
    const outputs = { floods: "é".repeat(2 ** 19), cuts: "cut \ud83d", nests: JSON.parse("[".repeat(99) + "]".repeat(99)) };
    outputs.garbles = outputs;
    return outputs[order.function] ?? "sent";
  }

  const client = new twokey.Twokey({
    url: order.url,
    retryForMs: 1000 * order.retry_for,
    waitRetryForMs: 1000 * order.retry_for,
  });
  /** @type {twokey.Options} */
  const options = { run: order.run, idempotencyKey: order.key, onPending: (action) => say({ pending: action.id }) };
  if (order.answers) options.onQuestion = async (_, question) => question.text.replace(/^Pass/, "");
  if (order.method === "do") return (await client.do(order.tool, order.input, options)).output;
  if (order.method === "raw") return client.toolResult(order.input, options);
  const output = await client.tool(order.tool, run, options)(order.input);
  return order.function ? null : output;
}

for await (const line of createInterface({ input: process.stdin })) {
  /** @type {object[]} */
  const ran = [];
  try {
    say({ value: await call(/** @type {Order} */ (twokey.parseJSON(line)), ran), ran });
  } catch (error) {
    if (!(error instanceof Error && kinds[error.name])) throw error;
    const key = error instanceof twokey.InterruptedError ? error.idempotencyKey : undefined;
    say({ error: kinds[error.name], value: error.message, key, ran });
  }
}
