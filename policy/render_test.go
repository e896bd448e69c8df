package policy_test

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/policy/calls"
)

func calling(address string) string {
	return oneTool(fmt.Sprintf(`http: {method: POST, url: %q, headers: {x-note: "{{ args.v }}"}}`, address))
}

var everywhere = calling("https://shop.example/a/{{ args.v }}/b?q={{ args.v }}")

func TestAValueIsEscapedForWhereItLands(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ value, inURL, inHeader string }{
		{`"#1042"`, "%231042", "#1042"},
		{`"a/b?c=d&e"`, "a%2Fb%3Fc%3Dd%26e", "a/b?c=d&e"},
		{`"a b+c"`, "a%20b%2Bc", "a b+c"},
		{`"%2e%2e"`, "%252e%252e", "%252e%252e"},
		{`"x\r\nHost: y\u0000"`, "x%0D%0AHost%3A%20y%00", "x%0D%0AHost: y%00"},
		{`"é"`, "%C3%A9", "%C3%A9"},
		{`"v1..2"`, "v1..2", "v1..2"},
		{`"{{ agent }}"`, "%7B%7B%20agent%20%7D%7D", "{{ agent }}"},
		{"9007199254740993", "9007199254740993", "9007199254740993"},
		{"true", "true", "true"},
	} {
		t.Run(c.value, func(t *testing.T) {
			t.Parallel()
			request := assess(t, everywhere, `{"v":`+c.value+`}`, nil).Facts.Call.HTTP
			testenv.Equal(t, request.URL.String(), "https://shop.example/a/"+c.inURL+"/b?q="+c.inURL)
			testenv.Equal(t, request.Headers["X-Note"].String(), c.inHeader)
		})
	}
}

func TestAnyValueStaysInItsPlaceOrIsRefused(t *testing.T) {
	t.Parallel()
	p, proposal := load(t, everywhere), propose(t, "act", "{}")
	rapid.Check(t, func(r *rapid.T) {
		value := rapid.StringOf(rapid.RuneFrom([]rune("a./\\?#&=%2e@:;+ \n${}é"))).Draw(r, "value")
		proposal.Arguments = canon.Marshal(map[string]string{"v": value})
		assessment, err := p.Assess(t.Context(), proposal, nil)
		if err != nil {
			if value != "" && !strings.Contains(value, ".") {
				r.Fatalf("a harmless value was refused: %v", err)
			}
			return
		}
		address, err := url.Parse(assessment.Facts.Call.HTTP.URL.String())
		if err != nil || address.Host != "shop.example" || address.Path != "/a/"+value+"/b" ||
			strings.Count(address.EscapedPath(), "/") != 3 || len(address.Query()) != 1 || address.Query().Get("q") != value {
			r.Fatalf("the value left its place in %v (%v)", address, err)
		}
	})
}

func TestAValueCannotClimbThePath(t *testing.T) {
	t.Parallel()
	for _, value := range []string{`""`, `"."`, `".."`, `"../admin"`, `"a/../../b"`, `"..\\admin"`} {
		_, err := try(t, everywhere, `{"v":`+value+`}`, nil)
		refused(t, err, api.CodeInvalidArguments, "URL's path")
	}
}

func TestAQueryMayHoldWhatAPathMayNot(t *testing.T) {
	t.Parallel()
	assessment := assess(t, calling("https://shop.example?e={{ '' }}&q={{ args.v }}"), `{"v":"../x"}`, nil)
	testenv.Equal(t, assessment.Facts.Call.HTTP.URL.String(), "https://shop.example?e=&q=..%2Fx")
}

func TestOnlyScalarsGoIntoARequest(t *testing.T) {
	t.Parallel()
	for _, value := range []string{"null", "[1]", "{}"} {
		_, err := try(t, everywhere, `{"v":`+value+`}`, nil)
		refused(t, err, api.CodePolicyError, "args.v must give a string, a number or a boolean")
	}
}

func TestAValueCannotSetTheHost(t *testing.T) {
	t.Parallel()
	for _, address := range []string{
		"{{ args.v }}", "{{ args.v }}://shop.example/", "https://{{ args.v }}/a", "https://{{ args.v }}.example/a",
		"https://shop.example{{ args.v }}", "https://shop.example:{{ args.v }}/", "https:/{{ args.v }}/",
		"${BASE}{{ args.v }}", "https://${HOST}{{ args.v }}", "${SCHEME}://{{ args.v }}/a", "${SCHEME}//{{ args.v }}/a",
	} {
		t.Run(address, func(t *testing.T) {
			t.Parallel()
			testenv.Contains(t, problemsOf(t, calling(address)).Error(), "line 6: tools.act.http.url: an expression cannot set the host")
		})
	}
}

func TestOnlyTheFilesOwnTextNamesSecrets(t *testing.T) {
	t.Parallel()
	request := assess(t, calling("${BASE}/{{ args.v }}?key=${KEY}"), `{"v":"${X}"}`, nil).Facts.Call.HTTP
	testenv.Equal(t, request.URL, calls.Text{{Secret: "BASE"}, {Literal: "/%24%7BX%7D?key="}, {Secret: "KEY"}})
	testenv.Equal(t, request.Headers["X-Note"], calls.Text{{Literal: "${X}"}})
	testenv.Equal(t, string(request.Body), `{"v":"${X}"}`)
}
