export type { Action, Format, Outcome, Question, Status } from "./action.js";
export { type Options, type Settings, Twokey } from "./client.js";
export {
  InterruptedError,
  NoEffectError,
  ProblemError,
  RequestError,
  RunByError,
  TwokeyError,
  UnknownOutcomeError,
  UnreportedError,
  UnsuccessfulError,
} from "./errors.js";
export { parseJSON, stringifyJSON } from "./json.js";
