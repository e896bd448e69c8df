import { InterruptedError, NoEffectError, ProblemError, RequestError, RunByError, UnknownOutcomeError, UnreportedError, UnsuccessfulError, } from "./errors.js";
import { encode, encodeOutput, leftOut, parseJSON, typedLike } from "./json.js";
import { firstBackOffMs, Sender, sleep } from "./send.js";
/** How many seconds one request waits, which is under most proxies' idle limit. */
const longPoll = 25;
/** Acts as one agent. */
export class Twokey {
    #sender;
    #retryForMs;
    #waitRetryForMs;
    constructor(settings = {}) {
        const env = typeof process === "undefined" ? {} : process.env;
        const { url = env.TWOKEY_URL ?? "", key = env.TWOKEY_KEY ?? "" } = settings;
        this.#sender = new Sender(url.trim(), key.trim(), settings.fetch ?? fetch);
        this.#retryForMs = settings.retryForMs ?? 5000;
        this.#waitRetryForMs = settings.waitRetryForMs ?? 300_000;
    }
    /** Returns the agent's tools in a vendor's shape, to give to a model. A run can narrow them. */
    toolDefinitions(format, run = "") {
        // A schema's bounds stay numbers, since a vendor's library could not send a bigint.
        const read = (text) => [...JSON.parse(text).items];
        const path = `/v1/tools?${new URLSearchParams({ format, run })}`;
        return this.#sender.send({ path, read, retryForMs: this.#retryForMs });
    }
    /** Submits a call that Twokey runs, and waits through any review. It resolves only if the call succeeded. */
    async do(tool, args, options = {}) {
        return succeeded(await this.#follow(await this.#propose({ tool, arguments: args }, options)));
    }
    /** `do` for a model's raw call. Returns the message to append, which is also how the model hears of a refusal. */
    async toolResult(call, options = {}) {
        try {
            const action = await this.#follow(await this.#propose({ tool_call: { ...call } }, options));
            if (action.status === "unknown")
                throw new UnknownOutcomeError(action);
            return action.tool_result;
        }
        catch (error) {
            if (error instanceof ProblemError && error.toolResult)
                return error.toolResult;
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
    tool(name, run, options = {}) {
        if (Object.prototype.toString.call(run).endsWith("GeneratorFunction]")) {
            throw new TypeError("A generator cannot be a tool, since it would run after its result was reported.");
        }
        return async (args, ...rest) => {
            const given = typeof options === "function" ? options(args, ...rest) : options;
            const action = await this.#begin(await this.#propose({ tool: name, arguments: args }, given));
            if (action.done)
                return action.output;
            let output;
            try {
                output = await run(typedLike(action.arguments, args), ...rest);
            }
            catch (failure) {
                const hadNoEffect = failure instanceof NoEffectError;
                if (action.must_report && !hadNoEffect)
                    throw new UnknownOutcomeError(action, failure);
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
    async submit(tool, args, options = {}) {
        return (await this.#propose({ tool, arguments: args }, options)).action;
    }
    /** Returns an action as it stands. */
    get(id) {
        return this.#sender.send({ path: pathOf(id), read: actionOf, retryForMs: this.#retryForMs });
    }
    /** Returns an action once it is done, however it ended. */
    async wait(id, signal) {
        let action = await this.#poll(id, "done", signal);
        while (!action.done)
            action = await this.#poll(id, "done", signal);
        return action;
    }
    /** Calls off an action that has not begun to run. */
    cancel(id) {
        return this.#sender.send({ path: `${pathOf(id)}/cancel`, read: actionOf, retryForMs: this.#retryForMs, body: "{}" });
    }
    /** Answers one of an action's `questions`. */
    answer(id, questionId, text, signal) {
        const body = encode({ text, answers: questionId });
        return this.#sender.send({ path: `${pathOf(id)}/notes`, read: actionOf, retryForMs: this.#waitRetryForMs, body, signal });
    }
    /** Says how a started action ended. An output that cannot be stored is replaced with the reason. */
    async report(id, outcome, output) {
        const send = (text) => {
            const body = `{"outcome":${JSON.stringify(outcome)},"output":${text}}`;
            return this.#sender.send({ path: `${pathOf(id)}/result`, read: actionOf, retryForMs: this.#waitRetryForMs, body });
        };
        try {
            return await send(encodeOutput(output));
        }
        catch (error) {
            const aboutOutput = ["body_too_large", "nesting_too_deep", "invalid_json"];
            if (error instanceof ProblemError && aboutOutput.includes(error.code))
                return send(leftOut(error.message));
            throw error;
        }
    }
    async #propose(call, options) {
        const { run, reason, onBehalfOf, signal } = options;
        const given = options.idempotencyKey?.trim() || undefined;
        const ownKey = !given && !("tool_call" in call && hasId(call.tool_call));
        const idempotencyKey = ownKey ? `auto-${crypto.randomUUID()}` : given;
        const body = encode({ ...call, run, reason, on_behalf_of: onBehalfOf });
        try {
            const request = { path: "/v1/actions", read: actionOf, retryForMs: this.#retryForMs, body, idempotencyKey, signal };
            return { ...options, action: await this.#sender.send(request), idempotencyKey, ownKey };
        }
        catch (error) {
            throw error instanceof RequestError && error.unconfirmed ? new InterruptedError(undefined, idempotencyKey, error) : error;
        }
    }
    #poll(id, until, signal) {
        const path = `${pathOf(id)}?wait=${longPoll}&until=${until}`;
        return this.#sender.send({ path, read: actionOf, retryForMs: this.#waitRetryForMs, signal });
    }
    /** Returns an action that Twokey runs, once it is done. */
    async #follow(proposal) {
        let { action } = proposal;
        try {
            while (!(action.done || action.status === "pending" || action.run_by)) {
                action = await this.#poll(action.id, "pending", proposal.signal);
            }
            if (action.done)
                return action;
            // No one would start it, so it can only expire if this fails.
            if (action.run_by)
                throw new RunByError(await this.cancel(action.id).catch(() => action));
            await proposal.onPending?.(action);
            action = await this.#answerQuestions(action, proposal);
            return action.done ? action : await this.wait(action.id, proposal.signal);
        }
        catch (error) {
            throw interruption(proposal, error);
        }
    }
    /** Follows an action until it is done or its agent can start it, unless there is no one to answer. */
    async #answerQuestions(pending, { onQuestion, signal }) {
        const offered = new Set();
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
            if (!text?.trim())
                continue;
            action = await this.answer(pending.id, question.id, text, signal).catch((error) => {
                if (error instanceof ProblemError && error.code === "no_open_question")
                    return this.get(pending.id);
                throw error;
            });
        }
        return action;
    }
    /** Returns the running action, which is then this caller's to run, or one that had already succeeded. */
    async #begin(proposal) {
        let { action } = proposal;
        try {
            for (;;) {
                action = await this.#awaitDecision(action, proposal);
                if (!action.run_by && action.policy_version && action.status !== "denied")
                    throw new RunByError(action);
                if (action.done)
                    return succeeded(action);
                try {
                    return await this.#start(action.id, proposal.signal);
                }
                catch (refusal) {
                    if (!(refusal instanceof ProblemError))
                        throw refusal;
                    action = await this.#afterRefusedStart(proposal, refusal);
                }
            }
        }
        catch (error) {
            throw interruption(proposal, error);
        }
    }
    async #awaitDecision(submitted, proposal) {
        const { onPending, signal } = proposal;
        let action = submitted;
        while (action.status === "submitted")
            action = await this.#poll(action.id, "pending", signal);
        if (action.status === "pending" && action.run_by) {
            await onPending?.(action);
            action = await this.#answerQuestions(action, proposal);
            while (["submitted", "pending"].includes(action.status))
                action = await this.#poll(action.id, "approved", signal);
        }
        return action;
    }
    #start(id, signal) {
        const read = (text) => {
            const action = actionOf(text);
            if (action.id !== id || action.status !== "running")
                throw new Error("It is not the running action.");
            return action;
        };
        return this.#sender.send({ path: `${pathOf(id)}/start`, read, retryForMs: this.#retryForMs, body: "{}", signal });
    }
    async #afterRefusedStart({ action, ownKey, signal }, refusal) {
        if (refusal.code === "already_started" && refusal.unconfirmed && ownKey) {
            // The lost answer was this call's, so nothing has run. Saying so frees the action's targets.
            return this.report(action.id, "failed", "It was not run: the answer to start it was lost.");
        }
        if (refusal.code === "not_ready")
            await sleep(Math.max(refusal.retryAfterMs, firstBackOffMs), signal);
        else if (!["not_approved", "not_run_by_agent"].includes(refusal.code))
            throw refusal;
        return this.get(action.id);
    }
    async #finish(action, outcome, output) {
        try {
            await this.report(action.id, outcome, output);
        }
        catch (error) {
            throw new UnreportedError(action, outcome, output, error);
        }
    }
}
const pathOf = (id) => `/v1/actions/${encodeURIComponent(id)}`;
function actionOf(text) {
    const action = parseJSON(text);
    if (!action.id || !action.status)
        throw new Error("It is not an action.");
    return action;
}
/** The server takes a raw call that has an id for its own repeat. */
function hasId(call) {
    if (call.type === "function_call")
        return Boolean(call.call_id);
    if (call.type || call.function)
        return Boolean(call.id);
    return Boolean(call.functionCall ? call.functionCall.id : call.toolUse?.toolUseId);
}
function interruption({ action, idempotencyKey }, error) {
    return error instanceof RequestError ? new InterruptedError(action.id, idempotencyKey, error) : error;
}
function succeeded(action) {
    if (action.status === "unknown")
        throw new UnknownOutcomeError(action);
    if (action.status !== "succeeded")
        throw new UnsuccessfulError(action);
    return action;
}
