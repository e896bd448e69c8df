package policy

import (
	"slices"
	"time"
)

// Event is something about an action that people or programs can be told of.
type Event string

// The events. NeedsReview covers BackForReview, and Finished the two after it.
const (
	NeedsReview         Event = "needs_review"
	BackForReview       Event = "back_for_review"
	AboutToExpire       Event = "about_to_expire"
	Finished            Event = "finished"
	FailedAfterApproval Event = "failed_after_approval"
	OutcomeUnknown      Event = "outcome_unknown"
)

var events = []Event{NeedsReview, BackForReview, AboutToExpire, Finished, FailedAfterApproval, OutcomeUnknown}

var coveredBy = map[Event]Event{BackForReview: NeedsReview, FailedAfterApproval: Finished, OutcomeUnknown: Finished}

// Notifications says who is told of what.
type Notifications struct {
	Channels []Channel
	Routes   []Route
	// RemindBefore is how long before its deadline a review is about to expire.
	RemindBefore time.Duration
}

// Channel is one way out, with its secrets unresolved. Exactly one of its kinds is set.
type Channel struct {
	Name    string
	Email   *Email
	Slack   *Slack
	Webhook *Webhook
}

// TLSMode says how the connection to a mail server is protected.
type TLSMode int

// The modes. The first two never fall back to clear text.
const (
	StartTLS TLSMode = iota
	ImplicitTLS
	NoTLS
)

// Email is an SMTP server.
type Email struct {
	Host, Username, Password Text
	Port                     int
	From                     string
	TLS                      TLSMode
	// CAFile holds the certificates to trust in place of the system's, or is empty.
	CAFile string
}

// Slack is an incoming webhook.
type Slack struct{ URL Text }

// Webhook is a receiver of Standard Webhooks.
type Webhook struct {
	URL, Secret Text
	// Agent, if set, is the only one whose actions it hears of, whatever the routes say.
	Agent string
}

// Route sends some events to a channel. An empty filter lets everything through.
type Route struct {
	Channel               Channel
	Events                []Event
	Tools, Groups, Agents []string
	// To holds the addresses that get the mail in place of the people concerned.
	To []string
}

// Channel returns the channel of that name.
func (n Notifications) Channel(name string) (Channel, bool) {
	if i := slices.IndexFunc(n.Channels, func(c Channel) bool { return c.Name == name }); i >= 0 {
		return n.Channels[i], true
	}
	return Channel{}, false
}

// Takes returns the name under which the route carries an event: its own, or that of the event that covers it.
func (r Route) Takes(event Event) (as Event, ok bool) {
	if slices.Contains(r.Events, event) {
		return event, true
	}
	return coveredBy[event], slices.Contains(r.Events, coveredBy[event])
}

// Covers reports whether an action passes the route's filters. The groups are those that have a seat on it.
func (r Route) Covers(tool, agent string, groups []string) bool {
	if hook := r.Channel.Webhook; hook != nil && hook.Agent != "" && hook.Agent != agent {
		return false
	}
	return (len(r.Tools) == 0 || matchesAny(r.Tools, tool)) && (len(r.Agents) == 0 || slices.Contains(r.Agents, agent)) && r.Includes(groups)
}

// Includes reports whether the route is for any of the groups.
func (r Route) Includes(groups []string) bool {
	return len(r.Groups) == 0 || slices.ContainsFunc(groups, func(group string) bool { return slices.Contains(r.Groups, group) })
}
