package api

// ScreenDecision is what the input screen does about a match.
type ScreenDecision string

// The screen's decisions, from the mildest. Only a Screening as a whole can be ScreenAllow.
const (
	ScreenAllow ScreenDecision = "allow"
	ScreenFlag  ScreenDecision = "flag"
	ScreenAsk   ScreenDecision = "ask"
	ScreenDeny  ScreenDecision = "deny"
)

// Finding is a pattern of the input screen that matched. It never quotes the text.
type Finding struct {
	Pattern string `json:"pattern"`
	// In is "task", "reason", "arguments", "answer" or "text".
	In       string         `json:"in"`
	Decision ScreenDecision `json:"decision"`
}

// ScreenRequest is text that a harness is about to give its model.
type ScreenRequest struct {
	// Text is required, so that a harness which forgets it is not told that all is well.
	Text *string `json:"text"`
}

// Screening is what the input screen makes of a text.
type Screening struct {
	// Decision is the strictest among the findings.
	Decision ScreenDecision `json:"decision"`
	Findings []Finding      `json:"findings"`
}
