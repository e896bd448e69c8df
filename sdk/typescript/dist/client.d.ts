import type { Action, Format, Outcome, Question } from "./action.js";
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
/** Acts as one agent. */
export declare class Twokey {
    #private;
    constructor(settings?: Settings);
    /** Returns the agent's tools in a vendor's shape, to give to a model. A run can narrow them. */
    toolDefinitions<Definition = Record<string, unknown>>(format: Format, run?: string): Promise<Definition[]>;
    /** Submits a call that Twokey runs, and waits through any review. It resolves only if the call succeeded. */
    do(tool: string, args: object, options?: Options): Promise<Action>;
    /** `do` for a model's raw call. Returns the message to append, which is also how the model hears of a refusal. */
    toolResult<Message = Record<string, unknown>>(call: object, options?: Options): Promise<Message>;
    /**
     * Wraps the function of a tool with `run_by: agent`. Each call then waits for approval, runs at most once with the
     * approved arguments, and is reported. Only the first parameter is sent; `options` can be made from all of them.
     *
     * If the function throws, the action fails. But an error may have come after the effect. So if the tool has an
     * amount or is irreversible, only a NoEffectError is reported, and any other is thrown as an UnknownOutcomeError.
     */
    tool<Args extends object, Rest extends unknown[], Result>(name: string, run: (args: Args, ...rest: Rest) => Result, options?: Options | NoInfer<(args: Args, ...rest: Rest) => Options>): (args: Args, ...rest: Rest) => Promise<Awaited<Result>>;
    /** Proposes a call, and does not wait. */
    submit(tool: string, args: object, options?: Options): Promise<Action>;
    /** Returns an action as it stands. */
    get(id: string): Promise<Action>;
    /** Returns an action once it is done, however it ended. */
    wait(id: string, signal?: AbortSignal): Promise<Action>;
    /** Calls off an action that has not begun to run. */
    cancel(id: string): Promise<Action>;
    /** Answers one of an action's `questions`. */
    answer(id: string, questionId: string, text: string, signal?: AbortSignal): Promise<Action>;
    /** Says how a started action ended. An output that cannot be stored is replaced with the reason. */
    report(id: string, outcome: Outcome, output?: unknown): Promise<Action>;
}
