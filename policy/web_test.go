package policy_test

import (
	"context"
	"strings"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/calls"
)

const webFile = `version: 1
profiles: {support: {tools: ["*"]}}
web:
  hosts: [Docs.Example., "*.wiki.example", bücher.example, "api.example:8443", "127.0.0.1:8080", "fd00::1"]
`

// lookups is a Reader that counts the calls it is asked to inspect, and objects to none.
type lookups struct {
	shop
	count int
}

func (l *lookups) Inspect(context.Context, calls.Call) (calls.Document, error) {
	l.count++
	return calls.Document{}, nil
}

func proposeFetch(t *testing.T, address string) policy.Proposal {
	return propose(t, "http_get", string(canon.Marshal(map[string]string{"url": address})))
}

func TestRulesSeeAURLInItsOneSpelling(t *testing.T) {
	t.Parallel()
	p := load(t, webFile+rules(`{name: seen, decision: ask, message: "{{ vars.host }} {{ args.url }}"}`))
	for written, want := range map[string]string{
		"HTTPS://DOCS.example.:443#top":              "docs.example https://docs.example/",
		"http://ｄｏｃｓ。example:080/a?":                 "docs.example http://docs.example/a",
		"https://docs.example/x/%2e%2E/./%61dmin":    "docs.example https://docs.example/admin",
		"https://docs.example//a%2fb c\\é?q=<é> %&r": "docs.example https://docs.example//a%2Fb%20c%5C%C3%A9?q=%3C%C3%A9%3E%20%25&r",
		"https://r3---a.b_c.wiki.example/":           "r3---a.b_c.wiki.example https://r3---a.b_c.wiki.example/",
		"https://BÜCHER.example/":                    "xn--bcher-kva.example https://xn--bcher-kva.example/",
		"https://api.example:8443/":                  "api.example https://api.example:8443/",
		"http://127.0.0.1:8080":                      "127.0.0.1 http://127.0.0.1:8080/",
		"http://[FD00:0::1]:80/":                     "fd00::1 http://[fd00::1]/",
	} {
		assessment, err := p.Assess(t.Context(), proposeFetch(t, written), &lookups{})
		testenv.Must(t, err)
		testenv.Equal(t, decide(t, assessment, policy.Usage{}).Reasons[0].Message, want)
		_, address, _ := strings.Cut(want, " ")
		call := assessment.Facts.Call
		testenv.Equal(t, []string{call.Fetch.URL, call.Source, assessment.Facts.Summary}, []string{address, address, "Fetch " + address})
		testenv.Equal(t, []int64{call.TimeoutMillis, call.Fetch.MaxBytes}, []int64{15_000, 1 << 20})
	}
}

func TestRefusedURLIsNotEvenLookedUp(t *testing.T) {
	t.Parallel()
	p := load(t, webFile)
	for reason, addresses := range map[string][]string{
		"must start with": {"", "docs.example", "//docs.example/", "file:///notes", "ftp://docs.example/", "https:docs.example", "http:///a"},
		"not valid":       {"https://docs.example/\n", "https://docs.example\\@evil.example/", " https://docs.example/", "https://docs.example/%zz"},
		"user name":       {"https://ann:pw@docs.example/", "https://docs.example@evil.example/", "https://@docs.example/"},
		"usual form": {
			"http://2130706433:8080/", "http://0x7f000001:8080/", "http://127.1:8080/", "http://0177.0.0.1:8080/", "http://127.0.0.1.:8080/",
			"http://[::ffff:127.0.0.1]:8080/", "http://[fd00::1%25eth0]/", "https://.wiki.example/", "https://*.wiki.example/",
			"https://evil.example／.wiki.example/", "https://docs.example:0/", "https://docs.example:65979/",
		},
		"not among": {
			"https://evil.example/", "https://docs.example.evil.example/", "https://a.docs.example/", "https://wiki.example/",
			"https://evilwiki.example/", "https://evil.example#.wiki.example", "https://evil.example?.wiki.example",
			"https://docs.example:8443/", "http://docs.example:443/", "https://api.example/", "http://127.0.0.1/", "https://dοcs.example/",
		},
	} {
		for _, address := range addresses {
			t.Log(address)
			reader := &lookups{}
			_, err := p.Assess(t.Context(), proposeFetch(t, address), reader)
			refused(t, err, api.CodePolicyViolation, reason)
			testenv.Lacks(t, err.Error(), "example")
			testenv.Equal(t, reader.count, 0)
		}
	}
}

func TestWebIsOffWithoutItsSection(t *testing.T) {
	t.Parallel()
	_, err := load(t, `{version: 1, profiles: {support: {tools: ["*"]}}}`).Assess(t.Context(), proposeFetch(t, "https://docs.example/"), nil)
	refused(t, err, api.CodeToolNotAllowed)
}

func TestFaultyWebSectionDoesNotLoad(t *testing.T) {
	t.Parallel()
	faults := map[string]string{
		"":                                       "hosts: is required",
		"{hosts: []}":                            "must not be empty",
		"{hosts: [a], max_size: 2MiB}":           "at most 1MiB",
		"{hosts: [a], allow_ranges: [intranet]}": "must be an address or a range",
		"{hosts: [a], allow_ranges: [10.1.2.3/8]}": "write 10.0.0.0/8 or 10.1.2.3",
	}
	for _, host := range []string{"*", "a.*.example", "*a.example", "https://a.example", "a.example/b", "a.example:0", "a:b", "127.1", "*.10.0.0.1", ""} {
		faults["{hosts: ['"+host+"']}"] = "must be a host such as"
	}
	for section, cause := range faults {
		faultAt(t, "version: 1\nweb: "+section, 2, cause)
	}
}
