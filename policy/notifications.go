package policy

import (
	"math"
	"net/mail"
	"slices"
	"strings"
	"time"

	"github.com/twokey/twokey/policy/calls"
	"github.com/twokey/twokey/policy/internal/yamltree"
)

var events = []calls.Event{calls.NeedsReview, calls.BackForReview, calls.Escalated, calls.AboutToExpire, calls.Finished, calls.FailedAfterApproval, calls.OutcomeUnknown}

var coveredBy = map[calls.Event]calls.Event{
	calls.BackForReview: calls.NeedsReview, calls.Escalated: calls.NeedsReview,
	calls.FailedAfterApproval: calls.Finished, calls.OutcomeUnknown: calls.Finished,
}

// Notifications says who is told of what.
type Notifications struct {
	Channels []Channel
	Routes   []Route
	// Checkpoints says where the audit log's checkpoints go.
	Checkpoints []CheckpointSchedule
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
	Host, Username, Password calls.Text
	Port                     int
	From                     string
	TLS                      TLSMode
	// CAFile holds the certificates to trust in place of the system's, or is empty.
	CAFile string
}

// Slack is an incoming webhook.
type Slack struct{ URL calls.Text }

// Webhook is a receiver of Standard Webhooks.
type Webhook struct {
	URL, Secret calls.Text
	// Agent, if set, is the only one whose actions it hears of, whatever the routes say.
	Agent string
}

// Route sends some events to a channel. An empty filter lets everything through.
type Route struct {
	Channel               Channel
	Events                []calls.Event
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

// MailChannel names the channel for mail that is about no action: the first e-mail channel of a route, or else of all. It is empty if there is none.
func (n Notifications) MailChannel() string {
	if i := slices.IndexFunc(n.Routes, func(r Route) bool { return r.Channel.Email != nil }); i >= 0 {
		return n.Routes[i].Channel.Name
	}
	if i := slices.IndexFunc(n.Channels, func(c Channel) bool { return c.Email != nil }); i >= 0 {
		return n.Channels[i].Name
	}
	return ""
}

// Takes returns the name under which the route carries an event: its own, or that of the event that covers it.
func (r Route) Takes(event calls.Event) (as calls.Event, ok bool) {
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

var tlsModes = map[string]TLSMode{"": StartTLS, "starttls": StartTLS, "implicit": ImplicitTLS, "off": NoTLS}

var smtpPorts = map[TLSMode]int{StartTLS: 587, ImplicitTLS: 465, NoTLS: 25}

// loadNotifications comes after the tools and rules, whose names it checks.
func (p *Policy) loadNotifications(f yamltree.Field) {
	f.Only("channels", "routes", "checkpoints", "remind_before")
	n, channels := &p.Notifications, f.Get("channels").Names()
	n.RemindBefore = f.Get("remind_before").Duration(time.Hour, longestWait)
	for _, name := range channels {
		n.Channels = append(n.Channels, loadChannel(name, f.Get("channels").Get(name)))
	}
	for _, item := range f.Get("routes").Items() {
		n.Routes = append(n.Routes, p.loadRoute(item, channels))
	}
	for _, item := range f.Get("checkpoints").Items() {
		n.Checkpoints = append(n.Checkpoints, n.loadCheckpointSchedule(item, channels))
	}
	for _, name := range channels {
		scheduled := slices.ContainsFunc(n.Checkpoints, func(s CheckpointSchedule) bool { return s.Channel == name })
		if !scheduled && !slices.ContainsFunc(n.Routes, func(r Route) bool { return r.Channel.Name == name }) {
			p.Warnings = append(p.Warnings, f.Get("channels").Get(name).Problem("no route leads to this channel, so it gets nothing"))
		}
	}
}

func loadChannel(name string, f yamltree.Field) Channel {
	channel := Channel{Name: name}
	if len(f.Only("email", "slack", "webhook").Keys()) != 1 {
		f.Fail("needs exactly one of email, slack and webhook")
	}
	if email := f.Get("email"); email.Present() {
		channel.Email = loadEmail(email)
	}
	if slack := f.Get("slack"); slack.Present() {
		channel.Slack = &Slack{URL: loadSecret(slack.Only("url").Get("url").Required())}
	}
	if hook := f.Get("webhook"); hook.Present() {
		hook.Only("url", "secret", "agent")
		channel.Webhook = &Webhook{
			URL:    loadURL(hook.Get("url").Required(), templateOptions{}).fixed(hook.Get("url")),
			Secret: loadSecret(hook.Get("secret").Required()),
			Agent:  hook.Get("agent").Name(),
		}
	}
	return channel
}

func loadEmail(f yamltree.Field) *Email {
	f.Only("host", "port", "from", "username", "password", "tls", "ca_file")
	email := &Email{
		Host: loadVerbatim(f.Get("host").Required()), Username: loadVerbatim(f.Get("username")), Password: loadSecret(f.Get("password")),
		TLS: tlsModes[f.Get("tls").OneOf("starttls", "implicit", "off")], CAFile: f.Get("ca_file").Text(),
		From: loadAddress(f.Get("from").Required()).String(),
	}
	email.Port = f.Get("port").Count(smtpPorts[email.TLS], math.MaxUint16)
	switch host := email.Host.String(); {
	case strings.ContainsAny(host, "/ ") || strings.Count(host, ":") == 1:
		f.Get("host").Fail("must be a name or an address alone; the port has its own key")
	case f.Get("username").Present() != f.Get("password").Present():
		f.Fail("needs both username and password, or neither")
	case email.TLS == NoTLS && (f.Get("password").Present() || f.Get("ca_file").Present()):
		f.Get("tls").Fail("a password or a ca_file needs starttls or implicit")
	case email.TLS == StartTLS && email.Port == smtpPorts[ImplicitTLS]:
		f.Get("port").Fail("port 465 starts with TLS; add `tls: implicit`")
	}
	return email
}

// loadSecret reads a value that must not stand in the file, and so never quotes it.
func loadSecret(f yamltree.Field) calls.Text {
	text, ok := f.Scalar()
	if text != "" && secretPattern.FindString(text) == text {
		return loadVerbatim(f)
	}
	if ok {
		f.Fail("is a secret, and this file is stored and shown: write ${NAME}, and set NAME in the worker's environment")
	}
	return nil
}

func loadAddress(f yamltree.Field) *mail.Address {
	text, ok := f.Scalar()
	address, err := mail.ParseAddress(text)
	if err == nil {
		return address
	}
	if ok {
		f.Fail("%q is not an e-mail address", text)
	}
	return &mail.Address{}
}

func (p *Policy) loadRoute(f yamltree.Field, channels []string) Route {
	f.Only("channel", "events", "tools", "groups", "agents", "to")
	channel, to := p.Notifications.loadDestination(f, channels)
	route := Route{Channel: channel, Events: loadEvents(f.Get("events"), channel), To: to}
	for _, item := range f.Get("tools").SomeItems() {
		p.toolsNamed(item.Text(), item)
		route.Tools = append(route.Tools, item.Text())
	}
	for _, item := range f.Get("groups").SomeItems() {
		group := strings.ToLower(item.Name())
		if seated := p.Outline().Groups; !slices.Contains(seated, group) {
			p.Warnings = append(p.Warnings, item.Problem("no rule has a seat for %q%s", group, yamltree.Suggest(group, seated)))
		}
		route.Groups = append(route.Groups, group)
	}
	for _, item := range f.Get("agents").SomeItems() {
		route.Agents = append(route.Agents, item.Name())
	}
	return route
}

// loadDestination reads the keys channel and to.
func (n *Notifications) loadDestination(f yamltree.Field, channels []string) (channel Channel, to []string) {
	name, named := f.Get("channel").Required().Scalar()
	channel, found := n.Channel(name)
	if named && !found {
		f.Get("channel").Fail("no channel is named %q%s", name, yamltree.Suggest(name, channels))
	}
	for _, item := range f.Get("to").SomeItems() {
		to = append(to, strings.ToLower(loadAddress(item).Address))
	}
	if found && channel.Email == nil && f.Get("to").Present() {
		f.Get("to").Fail("applies only to an email channel")
	}
	return channel, to
}

// loadEvents defaults to everything for a program, and for people to what asks something of them.
func loadEvents(f yamltree.Field, channel Channel) (chosen []calls.Event) {
	if !f.Present() {
		return slices.DeleteFunc(slices.Clone(events), func(e calls.Event) bool { return e == calls.Finished && channel.Webhook == nil })
	}
	var choices []string
	for _, event := range events {
		choices = append(choices, string(event))
	}
	for _, item := range f.SomeItems() {
		chosen = append(chosen, calls.Event(item.OneOf(choices...)))
	}
	return chosen
}
