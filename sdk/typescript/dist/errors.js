export const messageOf = (error) => (error instanceof Error ? error.message : String(error));
/** The base of the errors that the client throws. */
export class TwokeyError extends Error {
    name = "TwokeyError";
}
/** A request failed. */
export class RequestError extends TwokeyError {
    name = "RequestError";
    /** True if an attempt got no clear answer, so that the request may have taken effect. */
    unconfirmed = false;
}
/** A request was refused. The code is empty if something in front of Twokey answered. */
export class ProblemError extends RequestError {
    status;
    retryAfterMs;
    name = "ProblemError";
    code;
    toolResult;
    constructor(status, problem, retryAfterMs) {
        super(problem.detail ?? `The server answered ${status}.`);
        this.status = status;
        this.retryAfterMs = retryAfterMs;
        this.code = problem.code ?? "";
        this.toolResult = problem.tool_result;
    }
}
/** The action ended denied, rejected, expired, cancelled, stale or failed. It is never an unknown one. */
export class UnsuccessfulError extends TwokeyError {
    action;
    name = "UnsuccessfulError";
    constructor(action) {
        super(`${action.id} ended ${action.status}: ${action.message}`);
        this.action = action;
    }
}
/** The tool was called, and may or may not have taken effect. Do not submit it again. */
export class UnknownOutcomeError extends TwokeyError {
    action;
    name = "UnknownOutcomeError";
    constructor(action, cause) {
        super(`The outcome of ${action.id} is unknown: ${messageOf(cause ?? action.message)}`, { cause });
        this.action = action;
    }
}
/** The client lost sight of an action, which may exist and may still run. To go on, wait for it, or repeat the call with its key. */
export class InterruptedError extends TwokeyError {
    actionId;
    idempotencyKey;
    name = "InterruptedError";
    constructor(
    /** Missing if the submission was never confirmed. */
    actionId, 
    /** Missing if a tool call's own id marks a repeat. */
    idempotencyKey, cause) {
        super(`Lost sight of ${actionId ?? "the submission"}, which may still run: ${messageOf(cause)}`, { cause });
        this.actionId = actionId;
        this.idempotencyKey = idempotencyKey;
    }
}
/** The function has run, and Twokey has not confirmed its result. Report it again; do not run it again. */
export class UnreportedError extends TwokeyError {
    action;
    outcome;
    output;
    name = "UnreportedError";
    constructor(action, outcome, output, cause) {
        super(`${action.id} has ${outcome}, but that could not be reported: ${messageOf(cause)}`, { cause });
        this.action = action;
        this.outcome = outcome;
        this.output = output;
    }
}
/** The policy has the other party run the tool. */
export class RunByError extends TwokeyError {
    action;
    name = "RunByError";
    constructor(action) {
        super(action.run_by
            ? `${action.tool} is run by the agent, and not by Twokey. Wrap its function with \`tool\`.`
            : `${action.tool} is run by Twokey, and not by the agent: ${action.id} is ${action.status}.`);
        this.action = action;
    }
}
/** For a tool's function to throw, when it is certain that it has moved no money. */
export class NoEffectError extends Error {
    name = "NoEffectError";
}
