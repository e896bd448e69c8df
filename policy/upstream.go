package policy

import (
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/twokey/twokey/internal/canon"
)

var prefixPattern = regexp.MustCompile(`^[A-Za-z0-9_.-]{1,64}$`)

// Upstream is an MCP server whose tools pass through the policy.
type Upstream struct {
	Name string
	// Prefix starts the name of each of its tools. No upstream's prefix starts another's.
	Prefix  string
	Timeout time.Duration
	Server  Server
	// Config is the digest of Server. A catalogue or an approval holds for one Config only.
	Config string
}

// Server says how to reach an upstream, with its secrets unresolved. It has either a Command or a URL.
type Server struct {
	Command []Text          `json:"command,omitempty"`
	Env     map[string]Text `json:"env,omitempty"`
	Dir     Text            `json:"dir,omitempty"`
	URL     Text            `json:"url,omitempty"`
	Headers map[string]Text `json:"headers,omitempty"`
	// Unlogged keeps its standard error out of the log, since it may repeat a sensitive argument there.
	Unlogged bool `json:"unlogged,omitzero"`
}

// Upstreams lists the policy's, in the file's order.
func (p *Policy) Upstreams() []Upstream { return slices.Clone(p.upstreams) }

// UpstreamOf returns the upstream that has, or may come to have, a tool of that name.
func (p *Policy) UpstreamOf(toolName string) (Upstream, bool) {
	i := slices.IndexFunc(p.upstreams, func(u Upstream) bool { return strings.HasPrefix(toolName, u.Prefix) })
	if t := p.tool(toolName); i < 0 || (t != nil && t.remote == nil) {
		return Upstream{}, false
	}
	return p.upstreams[i], true
}

func (p *Policy) loadUpstreams(section, tools field) {
	for _, name := range names(section) {
		f := section.get(name).only("command", "env", "dir", "url", "headers", "timeout", "prefix")
		u := Upstream{Name: name, Prefix: name + "_", Timeout: f.get("timeout").duration(defaultTimeout, MaxTimeout), Server: loadServer(f)}
		u.Server.Unlogged = slices.ContainsFunc(tools.keys(), func(tool string) bool {
			return tools.get(tool).get("upstream").text() == name && tools.get(tool).get("sensitive").present()
		})
		u.Config = canon.Digest("upstream", u.Server)
		if f.get("prefix").present() {
			u.Prefix = f.get("prefix").matching(prefixPattern, "1 to 64 "+nameHint)
		}
		for _, other := range p.upstreams {
			if strings.HasPrefix(u.Prefix, other.Prefix) || strings.HasPrefix(other.Prefix, u.Prefix) {
				f.get("prefix").fail("%q overlaps %q, the prefix of %s, so two tools could get one name; choose another", u.Prefix, other.Prefix, other.Name)
			}
		}
		p.upstreams = append(p.upstreams, u)
	}
}

func loadServer(f field) (s Server) {
	if f.get("command").present() == f.get("url").present() {
		f.fail("needs either command or url")
		return s
	}
	for key, needs := range map[string]string{"env": "command", "dir": "command", "headers": "url"} {
		if f.get(key).present() && !f.get(needs).present() {
			f.get(key).fail("applies only with %s", needs)
		}
	}
	s = Server{Env: map[string]Text{}, Headers: map[string]Text{}, Dir: f.get("dir").verbatim()}
	for _, item := range f.get("command").someItems() {
		s.Command = append(s.Command, item.verbatim())
	}
	for _, name := range f.get("env").keys() {
		if !identifierPattern.MatchString(name) {
			f.get("env").get(name).fail("this name is not valid: use %s", identifierHint)
		}
		s.Env[name] = f.get("env").get(name).verbatim()
	}
	s.URL = f.get("url").url(false).fixed(f.get("url"))
	for _, h := range loadHeaders(f.get("headers"), false) {
		if h.name == "Accept" || h.name == "Content-Type" || h.name == "Last-Event-Id" || strings.HasPrefix(h.name, "Mcp-") {
			f.get("headers").fail("Twokey sets %s itself", h.name)
		}
		s.Headers[h.name] = h.value.fixed(f.get("headers"))
	}
	return s
}

// verbatim reads text in which only ${SECRETS} mean anything.
func (f field) verbatim() Text {
	t := &template{}
	t.addText(f.text(), true, f)
	return t.fixed(f)
}

// fixed returns the text of a template that is used before there is any call.
func (t *template) fixed(f field) (text Text) {
	if t == nil {
		return nil
	}
	for _, p := range t.pieces {
		if p.value != nil {
			f.fail("one connection serves every call, so it cannot hold an expression")
		}
		text = text.with(Part{Literal: p.text, Secret: p.secret})
	}
	return text
}

// mayMatch reports whether a pattern can match a name that starts with the upstream's prefix.
func (u Upstream) mayMatch(pattern string) bool {
	for end := range len(pattern) + 1 {
		if matched, _ := path.Match(pattern[:end], u.Prefix); matched {
			return true
		}
	}
	return false
}
