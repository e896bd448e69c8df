package api

import "time"

// Budget is a run's limits, what it has used, or what it has left. An absent limit is no limit.
type Budget struct {
	// Steps counts every action that the run submits, refused ones included.
	Steps *int64 `json:"steps,omitzero"`
	// Calls counts, by tool, the actions that have run or still may.
	Calls map[string]int64 `json:"calls,omitempty"`
	// Tokens and Cost are as the harness reports them. Cost is in whatever unit it reports.
	Tokens *int64   `json:"tokens,omitzero"`
	Cost   *float64 `json:"cost,omitzero"`
	// Seconds counts from the moment that the run was opened.
	Seconds *int64 `json:"seconds,omitzero"`
	// Approvals counts the actions that were sent to review.
	Approvals *int64 `json:"approvals,omitzero"`
	// Repeats is how often the run may make one call. It is a limit only.
	Repeats *int64 `json:"repeats,omitzero"`
}

// Narrowing tightens a profile for one run.
type Narrowing struct {
	// Tools holds names and patterns. Nil keeps the profile's tools, and an empty list leaves none.
	Tools []string `json:"tools,omitzero"`
	// Effects sets an effect to "ask" or "deny", and no rule loosens that.
	Effects map[string]string `json:"effects,omitempty"`
	Budget  Budget            `json:"budget,omitzero"`
}

// RunRequest opens a run.
type RunRequest struct {
	// Name is what the run's actions give as `run`. They may give its id instead.
	Name      string `json:"name,omitzero"`
	Task      string `json:"task,omitzero"`
	Narrowing `json:",inline"`
}

// Usage is what the model has consumed in a run so far. These are totals, so a repeated report is harmless.
type Usage struct {
	Tokens int64   `json:"tokens,omitzero"`
	Cost   float64 `json:"cost,omitzero"`
}

// Stop ends a run.
type Stop struct {
	Reason string `json:"reason,omitzero"`
}

// Run is one task of an agent.
type Run struct {
	ID        string    `json:"id"`
	Name      string    `json:"name"`
	Agent     string    `json:"agent"`
	Task      string    `json:"task"`
	Narrowing Narrowing `json:"narrowing"`
	// Findings is what the input screen makes of the task.
	Findings []Finding `json:"findings"`
	// Limits joins the profile's and the run's own. Budget is what is left of them.
	Limits Budget `json:"limits"`
	Used   Budget `json:"used"`
	Budget Budget `json:"budget"`
	// Untrusted is true once a network tool has answered in the run.
	Untrusted bool    `json:"untrusted"`
	Grants    []Grant `json:"grants"`
	// Workspace names the run's private folder among the workers' workspaces, if its profile uses one.
	Workspace string `json:"workspace,omitzero"`

	CreatedAt  time.Time  `json:"created_at"`
	StoppedAt  *time.Time `json:"stopped_at"`
	StoppedBy  string     `json:"stopped_by,omitzero"`
	StopReason string     `json:"stop_reason,omitzero"`
	URL        string     `json:"url"`
}

// Step is an action that a run got done.
type Step struct {
	ID      string `json:"id"`
	Tool    string `json:"tool"`
	Summary string `json:"summary"`
}

// GrantScope is how much of a run's future an approval covers.
type GrantScope string

// The scopes of a grant.
const (
	// GrantCall covers the same tool with the same arguments.
	GrantCall GrantScope = "call"
	// GrantTool covers the tool with any arguments.
	GrantTool GrantScope = "tool"
)

// Grant is a reviewer's standing approval within one run.
type Grant struct {
	ID    string     `json:"id"`
	Scope GrantScope `json:"scope"`
	Tool  string     `json:"tool"`
	// Action is the one whose approval gave it.
	Action    string `json:"action"`
	GrantedBy string `json:"granted_by"`
	Uses      int    `json:"uses"`
	Active    bool   `json:"active"`
	// Ended says to people why a grant is not active.
	Ended     string     `json:"ended,omitzero"`
	ExpiresAt time.Time  `json:"expires_at"`
	RevokedAt *time.Time `json:"revoked_at"`
}
