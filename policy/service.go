package policy

import (
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twokey/twokey/policy/calls"
	"github.com/twokey/twokey/policy/internal/yamltree"
)

// service is an entry of `services`.
type service struct {
	calls.ServiceEntry
	base    *template
	headers []header
}

// services holds them by name.
type services map[string]*service

// Services lists the policy's, in the order of their names.
func (p *Policy) Services() (entries []calls.ServiceEntry) {
	for _, name := range slices.Sorted(maps.Keys(p.services)) {
		entries = append(entries, p.services[name].ServiceEntry)
	}
	return entries
}

func loadServices(section yamltree.Field) services {
	all := services{}
	for _, name := range section.Names() {
		f := section.Get(name).Only("url", "headers", "oauth2", "tls", "rate", "check")
		f.Secrets = map[string]bool{}
		s := &service{headers: loadHeaders(f.Get("headers"), templateOptions{})}
		s.Service = &calls.Service{Name: name, URL: loadBaseURL(f.Get("url").Required()), TLS: loadTLS(f.Get("tls"))}
		s.Service.OAuth2, s.Rate = loadOAuth2(f.Get("oauth2"), s.Service.TLS), loadRate(f.Get("rate"))
		if s.Service.TLS != nil && strings.HasPrefix(strings.ToLower(s.Service.URL.String()), "http:") {
			f.Get("tls").Fail("applies only to a url that starts with https://")
		}
		s.base = &template{}
		for _, part := range s.Service.URL {
			s.base.pieces = append(s.base.pieces, piece{text: part.Literal, secret: part.Secret})
		}
		s.checkHeaders(s.headers, f.Get("headers"))
		s.Check = calls.Request{
			Method: http.MethodGet, Service: s.Service, Headers: fixedHeaders(s.headers, f.Get("headers")),
			URL: s.loadPath(f.Get("check"), templateOptions{}).fixed(f.Get("check")),
		}
		s.MustSucceed, s.Secrets = f.Get("check").Present(), slices.Sorted(maps.Keys(f.Secrets))
		maps.Copy(section.Secrets, f.Secrets)
		all[name] = s
	}
	return all
}

func loadTLS(f yamltree.Field) *calls.TLS {
	if !f.Present() {
		return nil
	}
	f.Only("ca_file", "cert_file", "key_file")
	file := func(key string) calls.Text {
		if text, ok := f.Get(key).Scalar(); ok && (text == "" || strings.Contains(text, "-----BEGIN")) {
			f.Get(key).Fail("must be the name of a file")
		}
		return loadVerbatim(f.Get(key))
	}
	switch {
	case f.Get("cert_file").Present() != f.Get("key_file").Present():
		f.Fail("cert_file and key_file go together")
	case len(f.Keys()) == 0:
		f.Fail("needs ca_file, or cert_file and key_file")
	}
	return &calls.TLS{CAFile: file("ca_file"), CertFile: file("cert_file"), KeyFile: file("key_file")}
}

func loadOAuth2(f yamltree.Field, files *calls.TLS) *calls.OAuth2 {
	if !f.Present() {
		return nil
	}
	f.Only("token_url", "client_id", "client_secret", "scopes", "params")
	o := &calls.OAuth2{
		TokenURL: loadURL(f.Get("token_url").Required(), templateOptions{}).fixed(f.Get("token_url")),
		ClientID: loadVerbatim(f.Get("client_id").Required()), Params: map[string]calls.Text{},
	}
	if f.Get("client_secret").Present() || files == nil || files.CertFile == nil {
		o.ClientSecret = calls.Text{{Secret: loadSecretName(f.Get("client_secret").Required())}}
	}
	for _, item := range f.Get("scopes").Items() {
		if strings.Contains(item.Text(), "${") {
			item.Fail("a scope is written out, and cannot hold a ${NAME}")
		}
		o.Scopes = append(o.Scopes, strings.Fields(item.Text())...)
	}
	slices.Sort(o.Scopes) // Their order means nothing, so it must not void an approval.
	for _, name := range f.Get("params").Keys() {
		if slices.Contains([]string{"grant_type", "scope", "client_id", "client_secret"}, name) {
			f.Get("params").Get(name).Fail("Twokey sets this parameter itself")
		}
		o.Params[name] = loadVerbatim(f.Get("params").Get(name))
	}
	return o
}

var (
	ratePattern = regexp.MustCompile(`^([1-9]\d{0,5}) ?/ ?([1-9]\d{0,3})? ?(s|sec|second|m|min|minute|h|hour)$`)
	rateUnits   = map[byte]time.Duration{'s': time.Second, 'm': time.Minute, 'h': time.Hour}
)

func loadRate(f yamltree.Field) calls.Rate {
	match := ratePattern.FindStringSubmatch(f.Satisfying(ratePattern.MatchString,
		"a whole number of requests from 1 to 999999 and a time, as in 10/s, 600/m, 5000/h or 100/10s"))
	if match == nil {
		return calls.Rate{}
	}
	count, _ := strconv.Atoi(match[1])
	units, _ := strconv.Atoi(match[2])
	return calls.Rate{Count: count, Period: time.Duration(max(units, 1)) * rateUnits[match[3][0]]}
}

// named returns the service that a `service` key names, or nil if the key is absent.
func (all services) named(f yamltree.Field) *service {
	name, ok := f.Scalar()
	if !ok {
		return nil
	}
	if all[name] == nil {
		f.Fail("no service is named %q%s", name, yamltree.Suggest(name, slices.Sorted(maps.Keys(all))))
		// A stand-in keeps each of its paths from being reported as well.
		return &service{ServiceEntry: calls.ServiceEntry{Service: &calls.Service{}}, base: &template{}}
	}
	return all[name]
}

// of returns the service of a target or a look-up: the one that it names, or its tool's unless it has a whole URL.
func (all services) of(f yamltree.Field, tools *service) *service {
	address := strings.TrimSpace(f.Get("url").Text())
	if f.Get("service").Present() || strings.HasPrefix(address, "${") || strings.HasPrefix(strings.ToLower(address), "http") {
		return all.named(f.Get("service"))
	}
	return tools
}

// loadPath compiles a path under the service's URL. If the field is absent, it gives that URL itself.
func (s *service) loadPath(f yamltree.Field, options templateOptions) *template {
	if !f.Present() {
		return s.base
	}
	options.secrets = true
	path := loadTemplate(f, options)
	if path == nil {
		return nil
	}
	if len(path.pieces) == 0 || !strings.HasPrefix(path.pieces[0].text, "/") || strings.HasPrefix(path.pieces[0].text, "//") {
		f.Fail("must be a path that starts with one /, since it goes under the url of a service")
		return nil
	}
	joined := &template{pieces: slices.Clone(s.base.pieces)}
	if len(joined.pieces) == 0 {
		return path // The service's own fault has been reported.
	}
	last := &joined.pieces[len(joined.pieces)-1]
	last.text = strings.TrimSuffix(last.text, "/")
	joined.pieces = append(joined.pieces, path.pieces...)
	return joined.asURL(f, options)
}

// withHeaders returns the service's headers, with those of one request in the place of any that have their names.
func (s *service) withHeaders(own []header, f yamltree.Field) []header {
	s.checkHeaders(own, f)
	shared := slices.DeleteFunc(slices.Clone(s.headers), func(h header) bool { return hasHeader(own, h.name) })
	return append(shared, own...)
}

func (s *service) checkHeaders(headers []header, f yamltree.Field) {
	if s.Service.OAuth2 != nil && hasHeader(headers, "Authorization") {
		f.Fail("Twokey sets Authorization itself, since the service %s has oauth2", s.Service.Name)
	}
}

// upstreamRequests is a call and the listing before it.
const upstreamRequests = 2

// Needs says how many requests a check of the proposal expects to send to each service, in the order of their names.
// It includes the call if this is the last check. A tool that only reads may run straight from its first.
func (p *Policy) Needs(proposal Proposal, lastCheck bool) (needs []calls.Need) {
	t := p.tool(proposal.Tool)
	if t == nil || len(p.services) == 0 {
		return nil
	}
	reads, call := map[*calls.Service]int{}, map[*calls.Service]int{}
	switch {
	case !lastCheck && !t.readOnly():
	case t.remote != nil:
		call[t.remote.upstream.Server.Service] = upstreamRequests
	default:
		call[t.http.endpoint.service] = 1
	}
	for _, target := range t.targets {
		if to := target.endpoint.service; to != nil {
			reads[to] += p.documentsOf(t, target, proposal)
		}
	}
	for _, r := range p.rules {
		if r.hook != nil && r.covers(t.name, proposal.Profile) {
			reads[r.hook.endpoint.service]++
		}
	}
	for _, entry := range p.Services() {
		if s := entry.Service; reads[s]+call[s] > 0 {
			needs = append(needs, calls.Need{Service: s, Reads: reads[s], Call: call[s]})
		}
	}
	if needs != nil {
		if _, err := p.admit(proposal); err != nil {
			return nil // Its refusal need not wait for anything.
		}
	}
	return needs
}

// documentsOf guesses 1 for a list that is not known until another target has been read.
func (p *Policy) documentsOf(t *tool, of *target, proposal Proposal) int {
	if of.each == nil || t.readsTargets(of.each) {
		return 1
	}
	s, err := p.newScope(t, proposal)
	if err != nil {
		return 0
	}
	scopes, _ := s.scopesOf(of) // The check will meet the same fault, and read nothing.
	return len(scopes)
}
