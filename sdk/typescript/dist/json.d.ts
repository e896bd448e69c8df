/** JSON.parse, but an integer beyond 2^53 is a bigint. */
export declare function parseJSON(text: string): unknown;
/** JSON.stringify, but a bigint is written as an integer. */
export declare function stringifyJSON(value: unknown): string;
/** Throws a TypeError for what would not arrive as it is. */
export declare function encode(body: object): string;
/** Never throws, since what has been done must be reported. */
export declare function encodeOutput(output: unknown): string;
export declare function leftOut(why: string): string;
/** Returns the approved value, with a bigint wherever the proposed one had one: JSON does not tell 5n from 5. */
export declare function typedLike(approved: unknown, proposed: unknown): unknown;
