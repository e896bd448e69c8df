package policy

import (
	"context"
	"errors"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/policy/internal/expr"
)

// FileTarget names the one target that a built-in tool can have.
const FileTarget = "file"

// planner turns a built-in tool's arguments, which fit its schema, into its call. It
// looks at nothing but its inputs, and its error is a *Refusal.
type planner func(arguments map[string]string, workspace Workspace) (*plan, error)

// plan is a call of a built-in tool, as far as it can be known without looking at the world.
type plan struct {
	call Call
	// arguments is what rules see, each in its one spelling, so that no other spelling gets round a rule.
	arguments map[string]string
	vars      map[string]jsontext.Value
	// summary is given the document of the tool's target, if it has one.
	summary     func(target jsontext.Value) string
	consequence string
}

// builtin describes a tool that a section of the file turns on. All its arguments are strings.
type builtin struct {
	name, description string
	effect            effect
	irreversible      bool
	schema            string
	// vars names what the plan gives rules.
	vars []string
	// hasTarget makes the file that the call names its target.
	hasTarget bool
	plan      planner
}

func (p *Policy) addBuiltins(section field, builtins []builtin) {
	for _, b := range builtins {
		t := &tool{name: b.name, description: b.description, effects: []effect{b.effect}, irreversible: b.irreversible, plan: b.plan}
		t.schemaJSON = canon.Marshal(jsontext.Value(b.schema))
		var err error
		if t.schema, err = compileSchema(t.schemaJSON); err != nil {
			section.fail("%v", err)
		}
		for _, name := range b.vars {
			t.vars = append(t.vars, variable{name: name})
		}
		if b.hasTarget {
			t.targets = []*target{{name: FileTarget}}
		}
		if p.tool(b.name) != nil {
			section.fail("this turns on the tool %s, and `tools` has another of that name", b.name)
		}
		p.tools = append(p.tools, t)
	}
}

// adoptPlan plans the call, and puts the plan's arguments in place of the agent's.
func (s *scope) adoptPlan(workspace Workspace) (err error) {
	var arguments map[string]string
	if err := json.Unmarshal(s.proposal.Arguments, &arguments); err != nil {
		return unreadable(err)
	}
	if s.plan, err = s.tool.plan(arguments, workspace); err != nil {
		return err
	}
	s.proposal.Arguments = canon.Marshal(s.plan.arguments)
	for name, value := range s.plan.vars {
		if s.vars[name], err = expr.FromJSON(value); err != nil {
			return unreadable(err)
		}
	}
	return nil
}

// Spelling returns the arguments of a built-in tool's call in their one spelling, by which a repeat is known.
// It returns any others, and those that would be refused, as they are.
func (p *Policy) Spelling(proposal Proposal) jsontext.Value {
	if t := p.tool(proposal.Tool); t != nil && t.plan != nil && t.validate(proposal.Arguments) == nil {
		if s, err := p.newScope(t, proposal); err == nil {
			return s.proposal.Arguments
		}
	}
	return proposal.Arguments
}

// inspect has the reader hold the plan against the world, and binds the target if the tool has one.
func (s *scope) inspect(ctx context.Context, reader Reader) ([]Target, error) {
	document, err := reader.Inspect(ctx, s.plan.call)
	if _, refused := errors.AsType[*Refusal](err); refused {
		return nil, err
	}
	if err == nil && len(s.tool.targets) == 0 {
		return nil, nil
	}
	if err == nil {
		s.targets[FileTarget], err = expr.FromJSON(document.Body)
	}
	if err != nil {
		return nil, &UnavailableError{Target: "of " + s.tool.name, Err: err}
	}
	file := s.plan.call.File
	return []Target{{
		Name: FileTarget, Key: file.Workspace.keyOf(file.Path), Lock: true, Document: document.Body,
		Watched: map[string]jsontext.Value{"content": canon.Marshal(document.ETag)}, etag: document.ETag,
	}}, nil
}

func (s *scope) plannedFacts(targets []Target) Facts {
	facts := Facts{Irreversible: s.tool.irreversible, Consequence: s.plan.consequence, Targets: targets, Call: s.plan.call}
	var document jsontext.Value
	if len(targets) > 0 {
		document, facts.Call.IfMatch = targets[0].Document, targets[0].etag
	}
	facts.Summary, facts.Call.ReadOnly = s.plan.summary(document), s.tool.readOnly()
	return facts
}
