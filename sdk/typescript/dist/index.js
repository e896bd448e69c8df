export { Twokey } from "./client.js";
export { InterruptedError, NoEffectError, ProblemError, RequestError, RunByError, TwokeyError, UnknownOutcomeError, UnreportedError, UnsuccessfulError, } from "./errors.js";
export { parseJSON, stringifyJSON } from "./json.js";
