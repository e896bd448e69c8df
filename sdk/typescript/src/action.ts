/** A model vendor's shape for tool definitions, calls and results. */
export type Format = "openai" | "openai-responses" | "anthropic" | "gemini" | "bedrock";

export type Outcome = "succeeded" | "failed";

export type Status =
  | ("submitted" | "pending" | "approved" | "running")
  | (Outcome | "unknown" | "denied" | "rejected" | "expired" | "cancelled" | "stale");

/** What a reviewer has asked the agent. */
export interface Question {
  id: string;
  by: string;
  at: string;
  text: string;
}

/** One proposed tool call, and what has become of it. */
export interface Action {
  id: string;
  status: Status;
  done: boolean;
  code: string;
  /** Written for the model: what happened, why, and whether to try again. */
  message: string;
  tool: string;
  /** What runs. A reviewer may have edited it. */
  arguments: Record<string, unknown>;
  /** Money, in a currency's smallest unit. */
  amount: { minor: number | bigint; currency: string } | null;
  policy_version: string;
  review_url: string;
  output: unknown;
  run_by?: "agent";
  /** The agent runs the tool, and it has an amount or is irreversible. */
  must_report?: boolean;
  tool_result?: Record<string, unknown>;
  /** Those that the agent can still answer. */
  questions?: Question[];
  /** The API's other fields. */
  [field: string]: unknown;
}
