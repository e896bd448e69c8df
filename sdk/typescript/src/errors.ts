// Errors, each of which says what became of the action.
import type { Action, Outcome } from "./action.js";

export const messageOf = (error: unknown): string => (error instanceof Error ? error.message : String(error));

/** The base of the errors that the client throws. */
export class TwokeyError extends Error {
  override name = "TwokeyError";
}

/** A request failed. */
export class RequestError extends TwokeyError {
  override name = "RequestError";
  /** True if an attempt got no clear answer, so that the request may have taken effect. */
  unconfirmed = false;
}

/** A request was refused. The code is empty if something in front of Twokey answered. */
export class ProblemError extends RequestError {
  override name = "ProblemError";
  readonly code: string;
  readonly toolResult: Record<string, unknown> | undefined;

  constructor(
    readonly status: number,
    problem: { code?: string; detail?: string; tool_result?: Record<string, unknown> },
    readonly retryAfterMs: number,
  ) {
    super(problem.detail ?? `The server answered ${status}.`);
    this.code = problem.code ?? "";
    this.toolResult = problem.tool_result;
  }
}

/** The action ended denied, rejected, expired, cancelled, stale or failed. It is never an unknown one. */
export class UnsuccessfulError extends TwokeyError {
  override name = "UnsuccessfulError";

  constructor(readonly action: Action) {
    super(`${action.id} ended ${action.status}: ${action.message}`);
  }
}

/** The tool was called, and may or may not have taken effect. Do not submit it again. */
export class UnknownOutcomeError extends TwokeyError {
  override name = "UnknownOutcomeError";

  constructor(
    readonly action: Action,
    cause?: unknown,
  ) {
    super(`The outcome of ${action.id} is unknown: ${messageOf(cause ?? action.message)}`, { cause });
  }
}

/** The client lost sight of an action, which may exist and may still run. To go on, wait for it, or repeat the call with its key. */
export class InterruptedError extends TwokeyError {
  override name = "InterruptedError";

  constructor(
    /** Missing if the submission was never confirmed. */
    readonly actionId: string | undefined,
    /** Missing if a tool call's own id marks a repeat. */
    readonly idempotencyKey: string | undefined,
    cause: unknown,
  ) {
    super(`Lost sight of ${actionId ?? "the submission"}, which may still run: ${messageOf(cause)}`, { cause });
  }
}

/** The function has run, and Twokey has not confirmed its result. Report it again; do not run it again. */
export class UnreportedError extends TwokeyError {
  override name = "UnreportedError";

  constructor(
    readonly action: Action,
    readonly outcome: Outcome,
    readonly output: unknown,
    cause: unknown,
  ) {
    super(`${action.id} has ${outcome}, but that could not be reported: ${messageOf(cause)}`, { cause });
  }
}

/** The policy has the other party run the tool. */
export class RunByError extends TwokeyError {
  override name = "RunByError";

  constructor(readonly action: Action) {
    super(
      action.run_by
        ? `${action.tool} is run by the agent, and not by Twokey. Wrap its function with \`tool\`.`
        : `${action.tool} is run by Twokey, and not by the agent: ${action.id} is ${action.status}.`,
    );
  }
}

/** For a tool's function to throw, when it is certain that it has moved no money. */
export class NoEffectError extends Error {
  override name = "NoEffectError";
}
