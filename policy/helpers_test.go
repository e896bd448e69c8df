package policy_test

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/calls"
)

func load(t testing.TB, source string) *policy.Policy {
	t.Helper()
	p, err := policy.Load([]byte(source))
	testenv.Must(t, err)
	return p
}

func testdata(t testing.TB, name string) string {
	t.Helper()
	source, err := os.ReadFile("testdata/" + name)
	testenv.Must(t, err)
	return string(source)
}

// oneTool returns a file with the tool `act`, which the profile `support` may use. The
// given lines, which start at line 6, are the tool's keys. It gets a call if they give none.
func oneTool(lines ...string) string {
	keys := strings.Join(lines, "\n")
	if !strings.Contains(keys, "http:") {
		keys += "\nhttp: {method: POST, url: 'https://shop.example/act'}"
	}
	return "version: 1\nprofiles: {support: {tools: [act]}}\ntools:\n  act:\n    effects: [mutate]\n    " +
		strings.ReplaceAll(keys, "\n", "\n    ") + "\n"
}

func rules(each ...string) string { return "rules:\n  - " + strings.Join(each, "\n  - ") + "\n" }

// shop maps the paths under https://shop.example to their documents.
type shop map[string]string

func (shop) Inspect(context.Context, calls.Call) (calls.Document, error) {
	return calls.Document{}, errors.ErrUnsupported
}

func (s shop) Read(_ context.Context, request calls.Request) (calls.Document, error) {
	text, ok := s[strings.TrimPrefix(request.URL.String(), "https://shop.example")]
	if !ok {
		return calls.Document{}, calls.ErrTargetNotFound
	}
	body, err := canon.Parse([]byte(text))
	return calls.Document{Body: body, ETag: `"v1"`}, err
}

// reads is a Reader that answers every request with one function.
type reads func(calls.Request) (calls.Document, error)

func (r reads) Read(_ context.Context, request calls.Request) (calls.Document, error) {
	return r(request)
}

func (reads) Inspect(context.Context, calls.Call) (calls.Document, error) {
	return calls.Document{}, errors.ErrUnsupported
}

func propose(t *testing.T, tool, arguments string) policy.Proposal {
	t.Helper()
	canonical, err := canon.Parse([]byte(arguments))
	testenv.Must(t, err)
	return policy.Proposal{Agent: "bot", Profile: "support", Run: "ticket-7", OnBehalfOf: "ann@example.com", Tool: tool, Arguments: canonical}
}

// try assesses a call of the tool `act`.
func try(t *testing.T, source, arguments string, documents shop) (*policy.Assessment, error) {
	t.Helper()
	return load(t, source).Assess(t.Context(), propose(t, "act", arguments), documents)
}

func assess(t *testing.T, source, arguments string, documents shop) *policy.Assessment {
	t.Helper()
	assessment, err := try(t, source, arguments, documents)
	testenv.Must(t, err)
	return assessment
}

func decide(t *testing.T, assessment *policy.Assessment, earlier policy.Usage) policy.Verdict {
	t.Helper()
	verdict, err := assessment.Decide(func(policy.Limit) (policy.Usage, error) { return earlier, nil })
	testenv.Must(t, err)
	return verdict
}

func refused(t *testing.T, err error, code api.Code, reason ...string) {
	t.Helper()
	refusal, ok := errors.AsType[*calls.Refusal](err)
	if !ok || refusal.Code != code {
		t.Fatalf("want a refusal as %s, got %#v", code, err)
	}
	testenv.Contains(t, refusal.Reason, reason...)
}

func problemsOf(t *testing.T, source string) policy.Problems {
	t.Helper()
	p, err := policy.Load([]byte(source))
	problems, ok := errors.AsType[policy.Problems](err)
	if !ok || p != nil {
		t.Fatalf("want problems and no policy, got %v from:\n%s", err, source)
	}
	return problems
}
