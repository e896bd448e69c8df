package web

import (
	"github.com/go-json-experiment/json"

	"github.com/twokey/twokey/approvals/requests"
	"github.com/twokey/twokey/policy"
)

func proposedPolicy(arguments []byte) (proposed requests.PublishPolicy) {
	_ = json.Unmarshal(arguments, &proposed) // Arguments that were tampered with have a warning of their own.
	return proposed
}

// diffPolicies compares lines as the parser reads them, so no line break can hide one.
func diffPolicies(before, after string) lineDiff {
	return diffLines(policy.AsRead([]byte(before)), policy.AsRead([]byte(after)))
}
