import type { Action, Outcome } from "./action.js";
export declare const messageOf: (error: unknown) => string;
/** The base of the errors that the client throws. */
export declare class TwokeyError extends Error {
    name: string;
}
/** A request failed. */
export declare class RequestError extends TwokeyError {
    name: string;
    /** True if an attempt got no clear answer, so that the request may have taken effect. */
    unconfirmed: boolean;
}
/** A request was refused. The code is empty if something in front of Twokey answered. */
export declare class ProblemError extends RequestError {
    readonly status: number;
    readonly retryAfterMs: number;
    name: string;
    readonly code: string;
    readonly toolResult: Record<string, unknown> | undefined;
    constructor(status: number, problem: {
        code?: string;
        detail?: string;
        tool_result?: Record<string, unknown>;
    }, retryAfterMs: number);
}
/** The action ended denied, rejected, expired, cancelled, stale or failed. It is never an unknown one. */
export declare class UnsuccessfulError extends TwokeyError {
    readonly action: Action;
    name: string;
    constructor(action: Action);
}
/** The tool was called, and may or may not have taken effect. Do not submit it again. */
export declare class UnknownOutcomeError extends TwokeyError {
    readonly action: Action;
    name: string;
    constructor(action: Action, cause?: unknown);
}
/** The client lost sight of an action, which may exist and may still run. To go on, wait for it, or repeat the call with its key. */
export declare class InterruptedError extends TwokeyError {
    /** Missing if the submission was never confirmed. */
    readonly actionId: string | undefined;
    /** Missing if a tool call's own id marks a repeat. */
    readonly idempotencyKey: string | undefined;
    name: string;
    constructor(
    /** Missing if the submission was never confirmed. */
    actionId: string | undefined, 
    /** Missing if a tool call's own id marks a repeat. */
    idempotencyKey: string | undefined, cause: unknown);
}
/** The function has run, and Twokey has not confirmed its result. Report it again; do not run it again. */
export declare class UnreportedError extends TwokeyError {
    readonly action: Action;
    readonly outcome: Outcome;
    readonly output: unknown;
    name: string;
    constructor(action: Action, outcome: Outcome, output: unknown, cause: unknown);
}
/** The policy has the other party run the tool. */
export declare class RunByError extends TwokeyError {
    readonly action: Action;
    name: string;
    constructor(action: Action);
}
/** For a tool's function to throw, when it is certain that it has moved no money. */
export declare class NoEffectError extends Error {
    name: string;
}
