package policy

import (
	"maps"
	"slices"

	"github.com/twokey/twokey/dualcontrol"
)

// Outline is the names that a policy defines, for an admin to choose from.
type Outline struct{ Tools, Profiles, Groups []string }

// Outline returns the policy's names, each list sorted.
func (p *Policy) Outline() Outline {
	outline := Outline{Tools: p.ToolNames(), Profiles: slices.Sorted(maps.Keys(p.profiles))}
	for _, group := range (dualcontrol.Requirement{Rules: p.Requirements()}).Groups() {
		if group != dualcontrol.AnyReviewer {
			outline.Groups = append(outline.Groups, group)
		}
	}
	slices.Sort(outline.Tools)
	slices.Sort(outline.Groups)
	return outline
}

// ToolNames lists every tool, in the file's order.
func (p *Policy) ToolNames() []string {
	names := make([]string, len(p.tools))
	for i, t := range p.tools {
		names[i] = t.name
	}
	return names
}

// BarsOwner reports whether a rule can apply to an agent of the profile, and then refuses its owner's approval.
func (p *Policy) BarsOwner(ruleName, profileName string) bool {
	return slices.ContainsFunc(p.rules, func(r *rule) bool {
		return r.name == ruleName && !r.selfApproval && slices.ContainsFunc(p.tools, func(t *tool) bool {
			return r.covers(t.name, profileName) && p.profiles[profileName].admits(t)
		})
	})
}
