// The client: it submits a call, waits through its review, and runs it here if that is the agent's to do.
import type { Action, Format, Outcome, Question } from "./action.js";
import {
  InterruptedError,
  NoEffectError,
  ProblemError,
  RequestError,
  RunByError,
  UnknownOutcomeError,
  UnreportedError,
  UnsuccessfulError,
} from "./errors.js";
import { encode, encodeOutput, leftOut, parseJSON, typedLike } from "./json.js";
import { firstBackOffMs, Sender, sleep } from "./send.js";

declare const process: { env: Record<string, string | undefined> } | undefined;

/** How many seconds one request waits, which is under most proxies' idle limit. */
const longPoll = 25;

export interface Settings {
  /** TWOKEY_URL by default. */
  url?: string | undefined;
  /** The agent's key. TWOKEY_KEY by default. */
  key?: string | undefined;
  /** For how long a request that fails in passing is sent again: 5 seconds by default. */
  retryForMs?: number;
  /** The same while it waits or reports, which should outlast a restart: 5 minutes by default. */
  waitRetryForMs?: number;
  fetch?: typeof fetch;
}

/** What goes with a call. */
export interface Options {
  run?: string | undefined;
  reason?: string | undefined;
  onBehalfOf?: string | undefined;
  /** Makes the call safe to repeat after this process dies. A new one says that an identical payment is meant. */
  idempotencyKey?: string | undefined;
  /** Called if the action has to wait for people. Show them its `review_url`. */
  onPending?: ((action: Action) => unknown) | undefined;
  /** Called once for each question that a reviewer asks meanwhile. Return the answer, or nothing to give none. */
  onQuestion?: ((action: Action, question: Question) => string | undefined | Promise<string | undefined>) | undefined;
  /** Stops the waiting. It does not cancel the action. */
  signal?: AbortSignal | undefined;
}

type Submission = { tool: string; arguments: object } | { tool_call: object };

/** A submitted action, with what it takes to follow it. */
interface Proposal extends Options {
  action: Action;
  /** True if the key was made for this one call, so that no other process can be following the action. */
  ownKey: boolean;
}

/** Acts as one agent. */
export class Twokey {
  readonly #sender: Sender;
  readonly #retryForMs: number;
  readonly #waitRetryForMs: number;

  constructor(settings: Settings = {}) {
    const env = typeof process === "undefined" ? {} : process.env;
    const { url = env.TWOKEY_URL ?? "", key = env.TWOKEY_KEY ?? "" } = settings;
    this.#sender = new Sender(url.trim(), key.trim(), settings.fetch ?? fetch);
    this.#retryForMs = settings.retryForMs ?? 5000;
    this.#waitRetryForMs = settings.waitRetryForMs ?? 300_000;
  }

  /** Returns the agent's tools in a vendor's shape, to give to a model. A run can narrow them. */
  toolDefinitions<Definition = Record<string, unknown>>(format: Format, run = ""): Promise<Definition[]> {
    // A schema's bounds stay numbers, since a vendor's library could not send a bigint.
    const read = (text: string): Definition[] => [...JSON.parse(text).items];
    const path = `/v1/tools?${new URLSearchParams({ format, run })}`;
    return this.#sender.send({ path, read, retryForMs: this.#retryForMs });
  }

  /** Submits a call that Twokey runs, and waits through any review. It resolves only if the call succeeded. */
  async do(tool: string, args: object, options: Options = {}): Promise<Action> {
    return succeeded(await this.#follow(await this.#propose({ tool, arguments: args }, options)));
  }

  /** `do` for a model's raw call. Returns the message to append, which is also how the model hears of a refusal. */
  async toolResult<Message = Record<string, unknown>>(call: object, options: Options = {}): Promise<Message> {
    try {
      const action = await this.#follow(await this.#propose({ tool_call: { ...call } }, options));
      if (action.status === "unknown") throw new UnknownOutcomeError(action);
      return action.tool_result as Message;
    } catch (error) {
      if (error instanceof ProblemError && error.toolResult) return error.toolResult as Message;
      throw error;
    }
  }

  /**
   * Wraps the function of a tool with `run_by: agent`. Each call then waits for approval, runs at most once with the
   * approved arguments, and is reported. Only the first parameter is sent; `options` can be made from all of them.
   *
   * If the function throws, the action fails. But an error may have come after the effect. So if the tool has an
   * amount or is irreversible, only a NoEffectError is reported, and any other is thrown as an UnknownOutcomeError.
   */
  tool<Args extends object, Rest extends unknown[], Result>(
    name: string,
    run: (args: Args, ...rest: Rest) => Result,
    options: Options | NoInfer<(args: Args, ...rest: Rest) => Options> = {},
  ): (args: Args, ...rest: Rest) => Promise<Awaited<Result>> {
    if (Object.prototype.toString.call(run).endsWith("GeneratorFunction]")) {
      throw new TypeError("A generator cannot be a tool, since it would run after its result was reported.");
    }
    return async (args, ...rest): Promise<Awaited<Result>> => {
      const given = typeof options === "function" ? options(args, ...rest) : options;
      const action = await this.#begin(await this.#propose({ tool: name, arguments: args }, given));
      if (action.done) return action.output as Awaited<Result>;
      let output: Awaited<Result>;
      try {
        output = await run(typedLike(action.arguments, args) as Args, ...rest);
      } catch (failure) {
        const hadNoEffect = failure instanceof NoEffectError;
        if (action.must_report && !hadNoEffect) throw new UnknownOutcomeError(action, failure);
        // The text of any other error may hold a secret.
        const kind = failure instanceof Error ? failure.name : typeof failure;
        await this.#finish(action, "failed", hadNoEffect ? failure.message : `The function failed with ${kind}.`);
        throw failure;
      }
      await this.#finish(action, "succeeded", output);
      return output;
    };
  }

  /** Proposes a call, and does not wait. */
  async submit(tool: string, args: object, options: Options = {}): Promise<Action> {
    return (await this.#propose({ tool, arguments: args }, options)).action;
  }

  /** Returns an action as it stands. */
  get(id: string): Promise<Action> {
    return this.#sender.send({ path: pathOf(id), read: actionOf, retryForMs: this.#retryForMs });
  }

  /** Returns an action once it is done, however it ended. */
  async wait(id: string, signal?: AbortSignal): Promise<Action> {
    let action = await this.#poll(id, "done", signal);
    while (!action.done) action = await this.#poll(id, "done", signal);
    return action;
  }

  /** Calls off an action that has not begun to run. */
  cancel(id: string): Promise<Action> {
    return this.#sender.send({ path: `${pathOf(id)}/cancel`, read: actionOf, retryForMs: this.#retryForMs, body: "{}" });
  }

  /** Answers one of an action's `questions`. */
  answer(id: string, questionId: string, text: string, signal?: AbortSignal): Promise<Action> {
    const body = encode({ text, answers: questionId });
    return this.#sender.send({ path: `${pathOf(id)}/notes`, read: actionOf, retryForMs: this.#waitRetryForMs, body, signal });
  }

  /** Says how a started action ended. An output that cannot be stored is replaced with the reason. */
  async report(id: string, outcome: Outcome, output?: unknown): Promise<Action> {
    const send = (text: string): Promise<Action> => {
      const body = `{"outcome":${JSON.stringify(outcome)},"output":${text}}`;
      return this.#sender.send({ path: `${pathOf(id)}/result`, read: actionOf, retryForMs: this.#waitRetryForMs, body });
    };
    try {
      return await send(encodeOutput(output));
    } catch (error) {
      const aboutOutput = ["body_too_large", "nesting_too_deep", "invalid_json"];
      if (error instanceof ProblemError && aboutOutput.includes(error.code)) return send(leftOut(error.message));
      throw error;
    }
  }

  async #propose(call: Submission, options: Options): Promise<Proposal> {
    const { run, reason, onBehalfOf, signal } = options;
    const given = options.idempotencyKey?.trim() || undefined;
    const ownKey = !given && !("tool_call" in call && hasId(call.tool_call));
    const idempotencyKey = ownKey ? `auto-${crypto.randomUUID()}` : given;
    const body = encode({ ...call, run, reason, on_behalf_of: onBehalfOf });
    try {
      const request = { path: "/v1/actions", read: actionOf, retryForMs: this.#retryForMs, body, idempotencyKey, signal };
      return { ...options, action: await this.#sender.send(request), idempotencyKey, ownKey };
    } catch (error) {
      throw error instanceof RequestError && error.unconfirmed ? new InterruptedError(undefined, idempotencyKey, error) : error;
    }
  }

  #poll(id: string, until: string, signal: AbortSignal | undefined): Promise<Action> {
    const path = `${pathOf(id)}?wait=${longPoll}&until=${until}`;
    return this.#sender.send({ path, read: actionOf, retryForMs: this.#waitRetryForMs, signal });
  }

  /** Returns an action that Twokey runs, once it is done. */
  async #follow(proposal: Proposal): Promise<Action> {
    let { action } = proposal;
    try {
      while (!(action.done || action.status === "pending" || action.run_by)) {
        action = await this.#poll(action.id, "pending", proposal.signal);
      }
      if (action.done) return action;
      // No one would start it, so it can only expire if this fails.
      if (action.run_by) throw new RunByError(await this.cancel(action.id).catch(() => action));
      await proposal.onPending?.(action);
      action = await this.#answerQuestions(action, proposal);
      return action.done ? action : await this.wait(action.id, proposal.signal);
    } catch (error) {
      throw interruption(proposal, error);
    }
  }

  /** Follows an action until it is done or its agent can start it, unless there is no one to answer. */
  async #answerQuestions(pending: Action, { onQuestion, signal }: Options): Promise<Action> {
    const offered = new Set<string>();
    let action = pending;
    while (onQuestion && !action.done && !(action.run_by && ["approved", "running"].includes(action.status))) {
      const question = action.questions?.find(({ id }) => !offered.has(id));
      if (!question) {
        // One that was left unanswered would end every wait for a question at once.
        action = await this.#poll(action.id, action.questions?.length ? "approved" : "question", signal);
        continue;
      }
      offered.add(question.id);
      const text = await onQuestion(action, question);
      if (!text?.trim()) continue;
      action = await this.answer(pending.id, question.id, text, signal).catch((error: unknown) => {
        if (error instanceof ProblemError && error.code === "no_open_question") return this.get(pending.id);
        throw error;
      });
    }
    return action;
  }

  /** Returns the running action, which is then this caller's to run, or one that had already succeeded. */
  async #begin(proposal: Proposal): Promise<Action> {
    let { action } = proposal;
    try {
      for (;;) {
        action = await this.#awaitDecision(action, proposal);
        if (!action.run_by && action.policy_version && action.status !== "denied") throw new RunByError(action);
        if (action.done) return succeeded(action);
        try {
          return await this.#start(action.id, proposal.signal);
        } catch (refusal) {
          if (!(refusal instanceof ProblemError)) throw refusal;
          action = await this.#afterRefusedStart(proposal, refusal);
        }
      }
    } catch (error) {
      throw interruption(proposal, error);
    }
  }

  async #awaitDecision(submitted: Action, proposal: Proposal): Promise<Action> {
    const { onPending, signal } = proposal;
    let action = submitted;
    while (action.status === "submitted") action = await this.#poll(action.id, "pending", signal);
    if (action.status === "pending" && action.run_by) {
      await onPending?.(action);
      action = await this.#answerQuestions(action, proposal);
      while (["submitted", "pending"].includes(action.status)) action = await this.#poll(action.id, "approved", signal);
    }
    return action;
  }

  #start(id: string, signal: AbortSignal | undefined): Promise<Action> {
    const read = (text: string): Action => {
      const action = actionOf(text);
      if (action.id !== id || action.status !== "running") throw new Error("It is not the running action.");
      return action;
    };
    return this.#sender.send({ path: `${pathOf(id)}/start`, read, retryForMs: this.#retryForMs, body: "{}", signal });
  }

  async #afterRefusedStart({ action, ownKey, signal }: Proposal, refusal: ProblemError): Promise<Action> {
    if (refusal.code === "already_started" && refusal.unconfirmed && ownKey) {
      // The lost answer was this call's, so nothing has run. Saying so frees the action's targets.
      return this.report(action.id, "failed", "It was not run: the answer to start it was lost.");
    }
    if (refusal.code === "not_ready") await sleep(Math.max(refusal.retryAfterMs, firstBackOffMs), signal);
    else if (!["not_approved", "not_run_by_agent"].includes(refusal.code)) throw refusal;
    return this.get(action.id);
  }

  async #finish(action: Action, outcome: Outcome, output: unknown): Promise<void> {
    try {
      await this.report(action.id, outcome, output);
    } catch (error) {
      throw new UnreportedError(action, outcome, output, error);
    }
  }
}

const pathOf = (id: string): string => `/v1/actions/${encodeURIComponent(id)}`;

function actionOf(text: string): Action {
  const action = parseJSON(text) as Action;
  if (!action.id || !action.status) throw new Error("It is not an action.");
  return action;
}

/** The fields of a raw call that tell its format and its id. */
interface RawCall {
  type?: unknown;
  id?: unknown;
  call_id?: unknown;
  function?: unknown;
  functionCall?: { id?: unknown };
  toolUse?: { toolUseId?: unknown };
}

/** The server takes a raw call that has an id for its own repeat. */
function hasId(call: RawCall): boolean {
  if (call.type === "function_call") return Boolean(call.call_id);
  if (call.type || call.function) return Boolean(call.id);
  return Boolean(call.functionCall ? call.functionCall.id : call.toolUse?.toolUseId);
}

function interruption({ action, idempotencyKey }: Proposal, error: unknown): unknown {
  return error instanceof RequestError ? new InterruptedError(action.id, idempotencyKey, error) : error;
}

function succeeded(action: Action): Action {
  if (action.status === "unknown") throw new UnknownOutcomeError(action);
  if (action.status !== "succeeded") throw new UnsuccessfulError(action);
  return action;
}
