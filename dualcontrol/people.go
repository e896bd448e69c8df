package dualcontrol

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// NoOne is the seat of an expression that gave no address. Only an escalation fills it.
const NoOne = "(no one)"

// IsPerson reports whether a seat is one person's. No group's name has an @.
func IsPerson(seat string) bool { return strings.Contains(seat, "@") || seat == NoOne }

// Mentions reports whether a text in lower case holds an address, in whatever form, such as "ann <ann@example.com>" or "mailto:ann@example.com".
func Mentions(text, address string) bool {
	if text == address || !strings.Contains(text, address) {
		return text == address
	}
	parts := strings.FieldsFunc(text, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("@.+-_", r) && !strings.ContainsRune(address, r)
	})
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Trim(part, ".'") == address })
}

// People lists the addresses that have a seat.
func (r Requirement) People() []string {
	return slices.DeleteFunc(r.Groups(), func(seat string) bool { return !IsPerson(seat) })
}

// Obstacle says why a seat that is one person's can never be filled, or is empty.
// reviewers holds the active reviewers who have one of the addresses in People.
func (r Requirement) Obstacle(reviewers []Reviewer) string {
	for _, rule := range r.Rules {
		if rule.Escalation.To != "" {
			continue
		}
		var seated []Reviewer
		for _, seat := range rule.Seats {
			i := slices.IndexFunc(reviewers, func(v Reviewer) bool { return slices.Contains(v.Addresses, seat) })
			var cause string
			switch {
			case !IsPerson(seat):
				continue
			case seat == NoOne:
				return fmt.Sprintf("The rule %s needs one person's approval, and its expression gave no e-mail address.", rule.Name)
			case i < 0:
				cause = ", who is not an active reviewer"
			case r.bars(reviewers[i]):
				cause = ", who may not approve as its requester"
			case slices.ContainsFunc(seated, reviewers[i].is):
				cause = " twice, and no one fills two seats"
			default:
				seated = append(seated, reviewers[i])
				continue
			}
			return fmt.Sprintf("The rule %s needs the approval of %s%s.", rule.Name, seat, cause)
		}
	}
	return ""
}

// Absent lists the addresses in People whose person cannot approve. reviewers is as for Obstacle.
func (r Requirement) Absent(reviewers []Reviewer) []string {
	return slices.DeleteFunc(r.People(), func(address string) bool {
		return slices.ContainsFunc(reviewers, func(v Reviewer) bool { return slices.Contains(v.Addresses, address) && !r.bars(v) })
	})
}

// Renamed gives each seat that an expression named the person whom the same expression of the same rule names in a newer requirement.
// It reports whether any is another person.
func (r Requirement) Renamed(newer Requirement) (_ Requirement, changed bool) {
	r.Rules = slices.Clone(r.Rules)
	for i, rule := range r.Rules {
		for seat, source := range rule.NamedBy {
			if person := newer.personNamedBy(rule.Name, source); person != "" && person != rule.Seats[seat] {
				r.Rules[i].Seats, changed = slices.Clone(r.Rules[i].Seats), true
				r.Rules[i].Seats[seat] = person
			}
		}
	}
	return r, changed
}

func (r Requirement) personNamedBy(ruleName, source string) string {
	for _, rule := range r.Rules {
		if seat := slices.Index(rule.NamedBy, source); seat >= 0 && source != "" && rule.Name == ruleName {
			return rule.Seats[seat]
		}
	}
	return ""
}
