// JSON in which no number changes on its way to Twokey and back. Node.js 20 can neither read nor write a number's
// own digits, so a large integer passes through JSON.parse and JSON.stringify as a string with a random mark.
import { messageOf } from "./errors.js";
/** This leaves room for the rest of a result in the largest body that the server takes. */
const maxOutput = 2 ** 20 - 2 ** 10;
/** A string that is cut off matches too, or each of its quotes would start another scan. */
const stringOrNumber = /"[^"\\]*(?:\\.[^"\\]*)*"?|-?\d[\d.eE+-]*/g;
/** Whether the text is an integer that a number might round. */
const isLargeInteger = (text) => /^-?[1-9]\d*$/.test(text) && !Number.isSafeInteger(Number(text));
/** JSON.parse, but an integer beyond 2^53 is a bigint. */
export function parseJSON(text) {
    const mark = crypto.randomUUID();
    const marked = text.replace(stringOrNumber, (token) => (isLargeInteger(token) ? `"${mark}${token}"` : token));
    return JSON.parse(marked, (_, value) => typeof value === "string" && value.startsWith(mark) ? BigInt(value.slice(mark.length)) : value);
}
/** JSON.stringify, but a bigint is written as an integer. */
export function stringifyJSON(value) {
    return stringify(value, (converted) => converted);
}
/** `adjust` gets each value as toJSON left it, and as it was. */
function stringify(root, adjust) {
    const mark = crypto.randomUUID();
    const marked = JSON.stringify(root, function (key, value) {
        const original = this[key];
        return typeof original === "bigint" ? mark + original : adjust(value, original);
    });
    return (marked ?? "null").replace(new RegExp(`"${mark}(-?\\d+)"`, "g"), "$1");
}
/** Throws a TypeError for what would not arrive as it is. */
export function encode(body) {
    return stringify(body, (converted, value) => {
        if (typeof value === "number" && !Number.isFinite(value))
            throw new TypeError(`JSON has no ${value}.`);
        if (typeof value === "number" && isLargeInteger(String(value))) {
            throw new TypeError(`${value} may already have been rounded. Pass it as a bigint or a string.`);
        }
        const kind = value instanceof Object && !Array.isArray(value) && !isPlain(value) ? value.constructor.name : "";
        if (kind)
            throw new TypeError(`JSON has no ${kind}. Pass text, numbers, arrays and plain objects.`);
        return converted;
    });
}
function isPlain(value) {
    return Object.getPrototypeOf(value) === Object.prototype;
}
/** Never throws, since what has been done must be reported. */
export function encodeOutput(output) {
    try {
        // An output may have been cut in the middle of a character.
        const text = stringify(output, (value) => (typeof value === "string" ? value.toWellFormed() : value));
        const bytes = new TextEncoder().encode(text).length;
        return bytes <= maxOutput ? text : leftOut(`It had ${bytes} bytes.`);
    }
    catch (error) {
        return leftOut(messageOf(error));
    }
}
export function leftOut(why) {
    return JSON.stringify(`The output was left out. ${why}`);
}
/** Returns the approved value, with a bigint wherever the proposed one had one: JSON does not tell 5n from 5. */
export function typedLike(approved, proposed) {
    if (typeof proposed === "bigint" && Number.isSafeInteger(approved))
        return BigInt(approved);
    if (!(approved instanceof Object && proposed instanceof Object))
        return approved;
    if (Array.isArray(approved)) {
        // An item that a reviewer has added is like the last one.
        return Array.isArray(proposed) ? approved.map((item, i) => typedLike(item, proposed[i] ?? proposed.at(-1))) : approved;
    }
    const entries = Object.entries(approved).map(([name, value]) => [name, typedLike(value, Reflect.get(proposed, name))]);
    return Object.fromEntries(entries);
}
