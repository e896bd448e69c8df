package policy

import (
	"math"
	"net/mail"
	"slices"
	"strings"
	"time"
)

var smtpPorts = map[TLSMode]int{StartTLS: 587, ImplicitTLS: 465, NoTLS: 25}

// loadNotifications comes after the tools and rules, whose names it checks.
func (p *Policy) loadNotifications(f field) {
	f.only("channels", "routes", "remind_before")
	n, channels := &p.Notifications, names(f.get("channels"))
	n.RemindBefore = f.get("remind_before").duration(time.Hour, longestWait)
	for _, name := range channels {
		n.Channels = append(n.Channels, loadChannel(name, f.get("channels").get(name)))
	}
	for _, item := range f.get("routes").items() {
		n.Routes = append(n.Routes, p.loadRoute(item, channels))
	}
	for _, name := range channels {
		if !slices.ContainsFunc(n.Routes, func(r Route) bool { return r.Channel.Name == name }) {
			p.Warnings = append(p.Warnings, f.get("channels").get(name).problem("no route leads to this channel, so it gets nothing"))
		}
	}
}

func loadChannel(name string, f field) Channel {
	channel := Channel{Name: name}
	if len(f.only("email", "slack", "webhook").keys()) != 1 {
		f.fail("needs exactly one of email, slack and webhook")
	}
	if email := f.get("email"); email.present() {
		channel.Email = loadEmail(email)
	}
	if slack := f.get("slack"); slack.present() {
		channel.Slack = &Slack{URL: slack.only("url").get("url").required().secret()}
	}
	if hook := f.get("webhook"); hook.present() {
		hook.only("url", "secret", "agent")
		channel.Webhook = &Webhook{
			URL:    hook.get("url").required().url(false).fixed(hook.get("url")),
			Secret: hook.get("secret").required().secret(),
			Agent:  hook.get("agent").matching(namePattern, nameHint),
		}
	}
	return channel
}

func loadEmail(f field) *Email {
	f.only("host", "port", "from", "username", "password", "tls", "ca_file")
	email := &Email{
		Host: f.get("host").required().verbatim(), Username: f.get("username").verbatim(), Password: f.get("password").secret(),
		TLS: TLSMode(max(f.get("tls").oneOf("starttls", "implicit", "off"), 0)), CAFile: f.get("ca_file").text(),
		From: f.get("from").required().address().String(),
	}
	email.Port = f.get("port").count(smtpPorts[email.TLS], math.MaxUint16)
	switch host := email.Host.String(); {
	case strings.ContainsAny(host, "/ ") || strings.Count(host, ":") == 1:
		f.get("host").fail("must be a name or an address alone; the port has its own key")
	case f.get("username").present() != f.get("password").present():
		f.fail("needs both username and password, or neither")
	case email.TLS == NoTLS && (f.get("password").present() || f.get("ca_file").present()):
		f.get("tls").fail("a password or a ca_file needs starttls or implicit")
	case email.TLS == StartTLS && email.Port == smtpPorts[ImplicitTLS]:
		f.get("port").fail("port 465 starts with TLS; add `tls: implicit`")
	}
	return email
}

// secret reads a value that must not stand in the file, and so never quotes it.
func (f field) secret() Text {
	text, ok := f.scalar()
	if text != "" && secretPattern.FindString(text) == text {
		return f.verbatim()
	}
	if ok {
		f.fail("is a secret, and this file is stored and shown: write ${NAME}, and set NAME in the worker's environment")
	}
	return nil
}

func (f field) address() *mail.Address {
	text, ok := f.scalar()
	address, err := mail.ParseAddress(text)
	if err == nil {
		return address
	}
	if ok {
		f.fail("%q is not an e-mail address", text)
	}
	return &mail.Address{}
}

func (p *Policy) loadRoute(f field, channels []string) Route {
	f.only("channel", "events", "tools", "groups", "agents", "to")
	name, named := f.get("channel").required().scalar()
	channel, found := p.Notifications.Channel(name)
	if named && !found {
		f.get("channel").fail("no channel is named %q%s", name, suggest(name, channels))
	}
	route := Route{Channel: channel, Events: loadEvents(f.get("events"), channel)}
	for _, item := range f.get("tools").someItems() {
		p.toolsNamed(item.text(), item)
		route.Tools = append(route.Tools, item.text())
	}
	for _, item := range f.get("groups").someItems() {
		group := strings.ToLower(item.matching(namePattern, nameHint))
		if seated := p.Outline().Groups; !slices.Contains(seated, group) {
			p.Warnings = append(p.Warnings, item.problem("no rule has a seat for %q%s", group, suggest(group, seated)))
		}
		route.Groups = append(route.Groups, group)
	}
	for _, item := range f.get("agents").someItems() {
		route.Agents = append(route.Agents, item.matching(namePattern, nameHint))
	}
	for _, item := range f.get("to").someItems() {
		route.To = append(route.To, strings.ToLower(item.address().Address))
	}
	if found && channel.Email == nil && f.get("to").present() {
		f.get("to").fail("applies only to an email channel")
	}
	return route
}

// loadEvents defaults to everything for a program, and for people to what asks something of them.
func loadEvents(f field, channel Channel) (chosen []Event) {
	if !f.present() {
		return slices.DeleteFunc(slices.Clone(events), func(e Event) bool { return e == Finished && channel.Webhook == nil })
	}
	var choices []string
	for _, event := range events {
		choices = append(choices, string(event))
	}
	for _, item := range f.someItems() {
		if i := item.oneOf(choices...); i >= 0 {
			chosen = append(chosen, events[i])
		}
	}
	return chosen
}
