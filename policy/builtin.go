package policy

import (
	"context"
	"errors"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/policy/builtin"
	"github.com/twokey/twokey/policy/calls"
	"github.com/twokey/twokey/policy/expr"
	"github.com/twokey/twokey/policy/internal/yamltree"
)

func (p *Policy) addBuiltins(section yamltree.Field, builtins []builtin.Tool) {
	for _, b := range builtins {
		t := &tool{name: b.Name, description: b.Description, effects: []calls.Effect{b.Effect}, irreversible: b.Irreversible, plan: b.Plan}
		t.schemaJSON = canon.Marshal(jsontext.Value(b.Schema))
		var err error
		if t.schema, err = compileSchema(t.schemaJSON); err != nil {
			section.Fail("%v", err)
		}
		for _, name := range b.Vars {
			t.vars = append(t.vars, variable{name: name})
		}
		if b.HasTarget {
			t.targets = []*target{{name: calls.FileTarget}}
		}
		if p.tool(b.Name) != nil {
			section.Fail("this turns on the tool %s, and `tools` has another of that name", b.Name)
		}
		p.tools = append(p.tools, t)
	}
}

// adoptPlan plans the call, and puts the plan's arguments in place of the agent's.
func (s *scope) adoptPlan(workspace calls.Workspace) (err error) {
	var arguments map[string]string
	if err := json.Unmarshal(s.proposal.Arguments, &arguments); err != nil {
		return calls.Unreadable(err)
	}
	if s.plan, err = s.tool.plan(arguments, workspace); err != nil {
		return err
	}
	s.proposal.Arguments = canon.Marshal(s.plan.Arguments)
	for name, value := range s.plan.Vars {
		if s.vars[name], err = expr.FromJSON(value); err != nil {
			return calls.Unreadable(err)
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
func (s *scope) inspect(ctx context.Context, reader Reader) ([]calls.Target, error) {
	document, err := reader.Inspect(ctx, s.plan.Call)
	if _, refused := errors.AsType[*calls.Refusal](err); refused {
		return nil, err
	}
	if err == nil && len(s.tool.targets) == 0 {
		return nil, nil
	}
	var value expr.Value
	if err == nil {
		value, err = expr.FromJSON(document.Body)
	}
	if err != nil {
		return nil, &UnavailableError{Target: "of " + s.tool.name, Err: err}
	}
	s.setTarget(calls.FileTarget, value)
	s.etag = document.ETag
	file := s.plan.Call.File
	return []calls.Target{{
		Name: calls.FileTarget, Key: file.Workspace.KeyOf(file.Path), Lock: true, Document: document.Body,
		Watched: map[string]jsontext.Value{"content": canon.Marshal(document.ETag)},
	}}, nil
}

func (s *scope) plannedFacts(targets []calls.Target) calls.Facts {
	facts := calls.Facts{Irreversible: s.tool.irreversible, Consequence: s.plan.Consequence, Targets: targets, Call: s.plan.Call}
	var document jsontext.Value
	if len(targets) > 0 {
		document, facts.Call.IfMatch = targets[0].Document, s.etag
	}
	facts.Summary, facts.Call.ReadOnly = s.plan.Summary(document), s.tool.readOnly()
	return facts
}

// RunsCommands reports whether the policy has a tool that needs the sandbox.
func (p *Policy) RunsCommands() bool {
	t := p.tool(calls.CommandTool)
	return t != nil && t.plan != nil
}

// UsesWorkspaces reports whether the policy has file or command tools.
func (p *Policy) UsesWorkspaces() bool {
	return slices.ContainsFunc(p.tools, func(t *tool) bool { return t.plan != nil && !slices.Contains(t.effects, calls.EffectNetwork) })
}

func (p *Policy) workspaceOf(proposal Proposal) calls.Workspace {
	workspace := p.workspace
	if profile := p.profiles[proposal.Profile]; profile != nil && len(profile.roots) > 0 {
		workspace.Roots = profile.roots
	} else {
		workspace.Private = calls.PrivateFolder(proposal.Agent, proposal.Identity, proposal.RunID)
	}
	return workspace
}

// PrivateWorkspace names the folder of a run's files, or is "" if it has none of its own.
func (p *Policy) PrivateWorkspace(agent, profile, runID string) string {
	if !p.UsesWorkspaces() {
		return ""
	}
	return p.workspaceOf(Proposal{Agent: agent, Profile: profile, RunID: runID}).Private
}
