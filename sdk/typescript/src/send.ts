// Requests that are safe to repeat, and their retries.
import { messageOf, ProblemError, RequestError } from "./errors.js";

/** This ends an attempt on a connection that has gone silent. It is well over a long poll. */
const attemptTimeoutMs = 60_000;
export const firstBackOffMs = 100;
const maxBackOffMs = 5000;
const passingStatuses = [429, 502, 503, 504];

export interface Request<Reply> {
  path: string;
  /** Throws if the text is not the reply that was asked for. */
  read: (text: string) => Reply;
  retryForMs: number;
  /** A body makes it a POST. */
  body?: string;
  idempotencyKey?: string | undefined;
  signal?: AbortSignal | undefined;
}

/** The server could not be reached, or its answer was lost. */
class NoAnswerError extends RequestError {}

export class Sender {
  readonly #url: string;
  readonly #authorization: string;
  readonly #fetch: typeof fetch;

  constructor(url: string, key: string, fetcher: typeof fetch) {
    if (!/^https?:\/\/[^/@]+(\/|$)/i.test(url) || !URL.canParse(url)) {
      throw new TypeError("The server's address (TWOKEY_URL) must be a URL such as https://twokey.example.");
    }
    if (!key) throw new TypeError("Give the agent's key, or set TWOKEY_KEY.");
    this.#url = url.replace(/\/+$/, "");
    this.#authorization = header("The agent's key", `Bearer ${key}`);
    this.#fetch = fetcher;
  }

  /** Makes attempts until one settles the request, its time is up, or its signal aborts. */
  async send<Reply>(request: Request<Reply>): Promise<Reply> {
    const headers = new Headers({ Authorization: this.#authorization, "Content-Type": "application/json" });
    if (request.idempotencyKey) headers.set("Idempotency-Key", header("The idempotency key", request.idempotencyKey));
    if (request.signal?.aborted) throw new RequestError("The call was aborted.", { cause: request.signal.reason });
    let deadline: number | undefined;
    let unanswered = false;
    for (let backOff = firstBackOffMs; ; backOff = Math.min(2 * backOff, maxBackOffMs)) {
      const attempt = await this.#attempt(request, headers);
      if (!(attempt instanceof RequestError)) return attempt.reply;
      const problem = attempt instanceof ProblemError ? attempt : undefined;
      const mayPass = problem ? passingStatuses.includes(problem.status) : attempt instanceof NoAnswerError;
      const pause = (backOff * (1 + Math.random())) / 2 + (problem?.retryAfterMs ?? 0);
      unanswered ||= !problem || problem.status >= 500;
      attempt.unconfirmed = unanswered && request.body !== undefined;
      deadline ??= performance.now() + request.retryForMs;
      if (!mayPass || performance.now() + pause > deadline) throw attempt;
      await sleep(pause, request.signal);
      if (request.signal?.aborted) throw attempt;
    }
  }

  async #attempt<Reply>(request: Request<Reply>, headers: Headers): Promise<{ reply: Reply } | RequestError> {
    const { body = null, signal } = request;
    const attempt = new AbortController();
    const abort = (): void => attempt.abort(signal?.reason);
    const timer = setTimeout(abort, attemptTimeoutMs);
    signal?.addEventListener("abort", abort);
    let response: Response;
    let text: string;
    try {
      // A redirect would turn a POST into a GET, whose reply would pass for a success.
      const init: RequestInit = { method: body ? "POST" : "GET", headers, body, redirect: "manual", signal: attempt.signal };
      response = await this.#fetch.call(undefined, this.#url + request.path, init);
      text = await response.text();
    } catch (error) {
      const cause = (error instanceof Error && error.cause) || error;
      return new NoAnswerError(`Twokey did not answer: ${messageOf(cause)}`, { cause });
    } finally {
      clearTimeout(timer);
      signal?.removeEventListener("abort", abort);
    }
    if (!response.ok) return new ProblemError(response.status, problemOf(text), delayOf(response.headers.get("Retry-After")));
    try {
      return { reply: request.read(text) };
    } catch (cause) {
      return new RequestError("The reply is not Twokey's.", { cause });
    }
  }
}

/** Ends early if the signal aborts. */
export function sleep(ms: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const wake = (): void => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", wake);
      resolve();
    };
    const timer = setTimeout(wake, signal?.aborted ? 0 : ms);
    signal?.addEventListener("abort", wake);
  });
}

/** fetch sends each character of a header as one byte, and the server reads UTF-8. */
function header(what: string, value: string): string {
  if (/\p{Cc}/u.test(value)) throw new TypeError(`${what} holds a control character.`);
  return Array.from(new TextEncoder().encode(value), (byte) => String.fromCharCode(byte)).join("");
}

/** A proxy's error page is an empty problem. */
function problemOf(text: string): object {
  try {
    const problem = JSON.parse(text);
    return problem.code ? problem : {};
  } catch {
    return {};
  }
}

function delayOf(retryAfter: string | null): number {
  if (!retryAfter) return 0;
  return /^\d+$/.test(retryAfter) ? 1000 * Number(retryAfter) : Math.max(Date.parse(retryAfter) - Date.now() || 0, 0);
}
