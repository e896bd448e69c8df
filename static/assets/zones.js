// Offers the time zones that the browser knows, its own first.

const own = Intl.DateTimeFormat().resolvedOptions().timeZone;
const names = new Set([own, "UTC", ...Intl.supportedValuesOf("timeZone")]);
document.getElementById("zones")?.append(...[...names].map((name) => new Option(name)));
