package policy_test

import (
	"errors"
	"fmt"
	"net/url"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/calls"
)

func FuzzSpan(f *testing.F) {
	for _, seed := range []string{"15m", "2d 4h", "1.5h", "1ms", "9999d", "1d-1h", "10m0.5s", "9999d2562047h"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		span, err := policy.ParseSpan(text)
		if err != nil {
			return
		}
		again, err := policy.ParseSpan(span.String())
		testenv.Must(t, err)
		testenv.Equal(t, again, span)
		testenv.True(t, span > 0 && !strings.Contains(text, "-"))
	})
}

// assessed returns nil unless the file loads and the call passes. A call may only fail as a refusal.
func assessed(t *testing.T, source, arguments string) *policy.Assessment {
	p, err := policy.Load([]byte(source))
	if err != nil {
		return nil
	}
	assessment, err := p.Assess(t.Context(), propose(t, "act", arguments), nil)
	if _, refused := errors.AsType[*calls.Refusal](err); err != nil && !refused {
		t.Fatal(err)
	}
	return assessment
}

// An expression gives the same canonical JSON every time, or a review digest would change by itself.
func FuzzExpression(f *testing.F) {
	for _, seed := range []string{
		"args.map.map(k, k)", "sum(args.prices) / 3 % args.half", "zip(args.prices, args.lines)", "[args.huge * -args.id, minor(1.5, 'USD')]",
		"args.map.transformList(k, v, v)", "{'a': args.?b.orValue(1u)}", "'%s %.2f'.format([args.map, args.noisy])", "{'b': 1, 'a': 2}.filter(k, true)",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, expression string) {
		first := assessed(t, sending(expression), sample)
		if first == nil || len(first.Facts.Call.HTTP.Body) == 0 {
			return
		}
		body := first.Facts.Call.HTTP.Body
		canonical, err := canon.Parse(body)
		testenv.Must(t, err)
		testenv.Equal(t, string(body), string(canonical))
		testenv.Equal(t, string(assess(t, sending(expression), sample, nil).Facts.Call.HTTP.Body), string(body))
	})
}

// Whatever URL loads, an argument changes neither its host nor its shape.
func FuzzURLTemplate(f *testing.F) {
	for _, seed := range []string{
		"https://shop.example/a/{{ args.v }}?q={{args.v}}", "https://shop.example{{ args.v }}", "http://a/{{ {'}}': args.v}['}}'] }}/b", "http://a?{{ args.v }}",
	} {
		f.Add(seed, "@evil.example/..%2F#?&")
	}
	f.Fuzz(func(t *testing.T, template, value string) {
		if !utf8.ValidString(value) || strings.Contains(template, "${") {
			return
		}
		shape := func(value string) string {
			assessment := assessed(t, calling(template), string(canon.Marshal(map[string]string{"v": value})))
			if assessment == nil {
				return ""
			}
			address, err := url.Parse(assessment.Facts.Call.HTTP.URL.String())
			if err != nil {
				return "" // It is never sent.
			}
			return fmt.Sprint(address.Scheme, address.User, address.Host, address.Fragment, strings.Count(address.RawQuery, "&"),
				strings.Count(assessment.Facts.Call.HTTP.URL.String(), "/"))
		}
		if plain, got := shape("00"), shape(value); plain != "" && got != "" {
			testenv.Equal(t, got, plain)
		}
	})
}
