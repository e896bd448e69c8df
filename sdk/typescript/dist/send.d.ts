export declare const firstBackOffMs = 100;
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
export declare class Sender {
    #private;
    constructor(url: string, key: string, fetcher: typeof fetch);
    /** Makes attempts until one settles the request, its time is up, or its signal aborts. */
    send<Reply>(request: Request<Reply>): Promise<Reply>;
}
/** Ends early if the signal aborts. */
export declare function sleep(ms: number, signal?: AbortSignal): Promise<void>;
