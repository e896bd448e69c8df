package policy

import (
	"net/mail"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/twokey/twokey/dualcontrol"
	"github.com/twokey/twokey/policy/expr"
	"github.com/twokey/twokey/policy/internal/yamltree"
)

const maxAddressLength = 254

// approvers is who must approve under one rule. Each list has an element for each seat.
type approvers struct {
	// seats holds a group or an address. Where named has an expression, it stands for any reviewer until that is evaluated.
	seats []string
	named []*expression
	// entries holds the number of the entry that each seat came from, which is its step if the rule is in order.
	entries    []int
	inOrder    bool
	escalation dualcontrol.Escalation
}

func anyOneReviewer() approvers {
	return approvers{seats: []string{dualcontrol.AnyReviewer}, named: []*expression{nil}, entries: []int{1}}
}

func loadApprovers(f yamltree.Field) (a approvers) {
	if !f.Present() {
		return anyOneReviewer()
	}
	for entry, item := range f.SomeItems() {
		if item.Only("group", "count", "person").Node.Kind == yamltree.Null {
			item.Fail("has no value")
		}
		seat, named := loadSeat(item)
		if dualcontrol.IsPerson(seat) && slices.Contains(a.seats, seat) {
			item.Fail("%s has a seat already, and no one fills two", seat)
		}
		for range item.Get("count").Count(1, maxSeats) {
			a.seats, a.named, a.entries = append(a.seats, seat), append(a.named, named), append(a.entries, entry+1)
		}
	}
	if len(a.seats) > maxSeats {
		f.Fail("a rule can have at most %d seats", maxSeats)
	}
	return a
}

// loadSeat returns the group or the address of an entry, or else the expression that names its person.
func loadSeat(item yamltree.Field) (seat string, named *expression) {
	person := item.Get("person")
	if !slices.Contains(item.Names(), "person") {
		return strings.ToLower(item.Get("group").Name()), nil
	}
	if item.Get("group").Present() || item.Get("count").Present() {
		item.Fail("a person has one seat, so this takes neither group nor count")
	}
	text, _ := person.Required().Scalar()
	if address := addressIn(text); strings.EqualFold(address, text) && !strings.ContainsAny(text, `'"`) {
		return address, nil
	}
	return dualcontrol.AnyReviewer, loadExpression(person, expr.Options{})
}

// addressIn returns an e-mail address as accounts have it, or NoOne.
func addressIn(text string) string {
	parsed, err := mail.ParseAddress(text)
	if err != nil || len(parsed.Address) > maxAddressLength {
		return dualcontrol.NoOne
	}
	return strings.ToLower(parsed.Address)
}

// LoadSeats reads a list of approvers in which people are given by their addresses, and returns its seats.
func LoadSeats(f yamltree.Field) []string {
	a := loadApprovers(f)
	if a.namesPeople() {
		f.Fail("give a person's e-mail address here, not an expression")
	}
	return a.seats
}

func (a approvers) namesPeople() bool {
	return slices.ContainsFunc(a.named, func(e *expression) bool { return e != nil })
}

func (p *Policy) loadOrder(r *rule, f yamltree.Field) {
	if !f.Bool(false) {
		return
	}
	if r.approvers.inOrder = slices.Contains(r.approvers.entries, 2); !r.approvers.inOrder {
		p.Warnings = append(p.Warnings, f.Problem("this changes nothing, since `approvers` has only one entry"))
	}
	for _, earlier := range p.rules {
		sharesTool := slices.ContainsFunc(r.tools, func(tool string) bool { return slices.Contains(earlier.tools, tool) })
		if sharesTool && r.approvers.reverses(earlier.approvers) {
			p.Warnings = append(p.Warnings, f.Problem("the rule %s has the opposite order, which holds where both match", earlier.name))
		}
	}
}

// reverses reports whether two groups come in one order here, and in the opposite order in the other.
func (a approvers) reverses(other approvers) bool {
	for _, first := range a.seats {
		if slices.ContainsFunc(a.seats, func(second string) bool { return a.precedes(first, second) && other.precedes(second, first) }) {
			return true
		}
	}
	return false
}

func (a approvers) precedes(first, second string) bool {
	i, j := slices.Index(a.seats, first), slices.Index(a.seats, second)
	return a.inOrder && first != dualcontrol.AnyReviewer && second != dualcontrol.AnyReviewer && i >= 0 && j >= 0 && a.entries[i] < a.entries[j]
}

// warnOfApprovers notes what loads, and is probably not what was meant.
func (p *Policy) warnOfApprovers(r *rule, f yamltree.Field) {
	warn := func(key, format string, args ...any) {
		p.Warnings = append(p.Warnings, f.Get(key).Problem(format, args...))
	}
	for _, named := range r.approvers.named {
		switch source := strings.TrimSpace(named.source()); {
		case strings.HasPrefix(source, expr.Args+"."):
			warn("approvers", "with `%s`, the agent chooses its own approver; take the person from a target", source)
		case source == expr.OnBehalfOf && !r.selfApproval:
			warn("approvers", "the person in on_behalf_of cannot approve without `self_approval: true`")
		}
	}
	to := r.approvers.escalation.To
	if to != "" && !slices.ContainsFunc(r.approvers.seats, func(seat string) bool { return seat != to }) {
		warn("escalate", "%s can take every seat already, so this only notifies them again", to)
	}
}

func (r *rule) loadEscalation(f yamltree.Field) {
	if !f.Present() {
		return
	}
	r.approvers.escalation = LoadEscalation(f)
	if r.approvers.escalation.After() >= r.expires {
		f.Get("after").Fail("must be less than the %s after which the action expires", Span(r.expires))
	}
}

// LoadEscalation reads the value of `escalate`.
func LoadEscalation(f yamltree.Field) dualcontrol.Escalation {
	f.Only("after", "to")
	after := f.Get("after").Required().Duration(0, longestWait)
	return dualcontrol.Escalation{AfterMillis: after.Milliseconds(), To: strings.ToLower(f.Get("to").Required().Name())}
}

// demand returns what the rule asks for, with the people that expressions name still standing as any reviewer.
func (r *rule) demand() dualcontrol.Rule {
	demand := dualcontrol.Rule{Name: r.name, Seats: r.approvers.seats, Escalation: r.approvers.escalation}
	if r.approvers.inOrder {
		demand.Steps = r.approvers.entries
	}
	return demand
}

// demandOf returns what a rule asks for of this action.
func (s *scope) demandOf(r *rule) (dualcontrol.Rule, error) {
	demand := r.demand()
	if !r.approvers.namesPeople() {
		return demand, nil
	}
	demand.Seats, demand.NamedBy = slices.Clone(demand.Seats), make([]string, len(demand.Seats))
	for seat, named := range r.approvers.named {
		if named == nil {
			continue
		}
		value, err := s.json(named)
		if err != nil {
			return demand, err
		}
		var text string // Null leaves it empty.
		if json.Unmarshal(value, &text) != nil {
			return demand, named.failure("it must give an e-mail address, or null")
		}
		demand.Seats[seat], demand.NamedBy[seat] = addressIn(text), named.Source
	}
	return demand, nil
}

// People lists the addresses of all whom a verdict may seat by name.
func (a *Assessment) People() (addresses []string) {
	for _, c := range a.candidates {
		addresses = append(addresses, dualcontrol.Requirement{Rules: []dualcontrol.Rule{c.demand}}.People()...)
	}
	return addresses
}

// supposedObstacle is the requirement's Obstacle for one who knows no accounts, and so takes every address for an active reviewer's.
func supposedObstacle(requirement dualcontrol.Requirement, onBehalfOf string) string {
	requester := Requester(onBehalfOf)
	var reviewers []dualcontrol.Reviewer
	for _, address := range requirement.People() {
		reviewers = append(reviewers, dualcontrol.Reviewer{ID: address, Addresses: []string{address}, Requester: dualcontrol.Mentions(requester, address)})
	}
	return requirement.Obstacle(reviewers)
}
