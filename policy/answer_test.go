package policy_test

import (
	"strings"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/testenv"
)

func post(keys string) string {
	return oneTool("http: {method: POST, url: 'https://shop.example/act', " + keys + "}")
}

func TestFormBodies(t *testing.T) {
	t.Parallel()
	for arguments, want := range map[string]string{
		`{"b": 1.50, "a": true, "id": 9007199254740993}`: "a=true&b=1.5&id=9007199254740993",
		`{"a": {"b": [1, {"c": "d"}]}}`:                  "a[b][0]=1&a[b][1][c]=d",
		`{"a&b": "x=1&y=é +"}`:                           "a%26b=x%3D1%26y%3D%C3%A9+%2B",
		`{"a": null, "b": [], "c": {}, "d": ""}`:         "d=",
	} {
		request := assess(t, post("encoding: form"), arguments, nil).Facts.Call.HTTP
		testenv.Equal(t, request.Form+string(request.Body), want)
	}
	huge := `{"` + strings.Repeat("k", 2000) + `": [` + strings.Repeat("1,", 600) + `1]}`
	for arguments, want := range map[string]string{`{"card[number]": 1}`: "bracket", `{"a": {"": 1}}`: "empty", huge: "1 MiB"} {
		_, err := try(t, post("encoding: form"), arguments, nil)
		refused(t, err, api.CodeInvalidArguments, want)
	}
	_, err := try(t, post("encoding: form, body: '[1]'"), `{}`, nil)
	refused(t, err, api.CodePolicyError, "must be an object")
}

func TestOnlyAToolThatSaysSoExpectsHTML(t *testing.T) {
	t.Parallel()
	testenv.True(t, assess(t, post("expects_html: true"), `{}`, nil).Facts.Call.Reading.ExpectsHTML)
	testenv.False(t, assess(t, post("encoding: form"), `{}`, nil).Facts.Call.Reading.ExpectsHTML)
}

func TestFaultsInHowAnswersAreRead(t *testing.T) {
	t.Parallel()
	const lookup = "reconcile: {url: 'https://shop.example/x', succeeded_when: body.ok}"
	for source, want := range map[string]string{
		post("encoding: xml"):                                `unknown value "xml"`,
		post("failed_when: text"):                            "not true or false",
		post("output: vars.nothing"):                         "which the tool act lacks",
		post("body: status"):                                 "undeclared reference to 'status'",
		post("headers: {A: '{{ idempotency_key + tool }}'}"): "undeclared reference",
		post("reconcile: {url: 'https://shop.example/x'}"):   "succeeded_when: is required",
		post("reconcile: {url: 'https://{{ idempotency_key }}/', succeeded_when: body.ok}"): "cannot set the host",
		strings.Replace(post(lookup), "[mutate]", "[read]", 1):                              "a read is never unknown",
		strings.Replace(post("encoding: form"), "POST", "GET", 1):                           "has no body",
	} {
		testenv.Contains(t, problemsOf(t, source).Error(), want)
	}
}
