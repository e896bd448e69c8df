// Package builtin holds the tools that a section of the policy file turns on: files, commands and the web.
// Each reads its section, and plans a call from an agent's arguments without looking at the world.
package builtin

import (
	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/policy/calls"
)

// Tool describes a tool that a section of the file turns on. All its arguments are strings.
type Tool struct {
	Name, Description string
	Effect            calls.Effect
	Irreversible      bool
	Schema            string
	// Vars names what the plan gives rules.
	Vars []string
	// HasTarget makes the file that the call names its target.
	HasTarget bool
	Plan      Planner
}

// Planner turns a built-in tool's arguments, which fit its schema, into its call. It
// looks at nothing but its inputs, and its error is a *calls.Refusal.
type Planner func(arguments map[string]string, workspace calls.Workspace) (*Plan, error)

// Plan is a call of a built-in tool, as far as it can be known without looking at the world.
type Plan struct {
	Call calls.Call
	// Arguments is what rules see, each in its one spelling, so that no other spelling gets round a rule.
	Arguments map[string]string
	Vars      map[string]jsontext.Value
	// Summary is given the document of the tool's target, if it has one.
	Summary     func(target jsontext.Value) string
	Consequence string
}

func objectSchema(properties, required string) string {
	return `{"type": "object", "additionalProperties": false, "properties": {` + properties + `}, "required": [` + required + `]}`
}
