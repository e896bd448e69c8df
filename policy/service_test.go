package policy_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/policy/calls"
)

const withServices = `version: 1
services:
  shop:
    url: https://shop.example/api/
    headers: {X-Team: support, X-Mode: live}
    oauth2: {token_url: "https://id.example/token", client_id: twokey, client_secret: "${SECRET}", scopes: [refunds]}
    tls: {ca_file: ca.pem, cert_file: client.pem, key_file: client.key}
    rate: 10/s
  risk: {url: "${RISK_URL}"}
upstreams:
  crm: {service: shop, url: /mcp}
profiles: {support: {tools: [act]}}
tools:
  act:
    effects: [mutate]
    service: shop
    schema: {required: [id]}
    targets:
      - {name: order, url: "/orders/{{ args.id }}"}
      - {name: parts, each: args.parts, url: "/parts/{{ item }}"}
      - {name: score, service: risk, url: "/scores"}
      - {name: rates, url: "https://bank.example/rates"}
    http:
      method: POST
      url: /refunds/{{ args.id }}
      headers: {x-mode: test}
      reconcile: {url: "/refunds?key={{ idempotency_key }}", succeeded_when: body.ok}
rules:
  - {name: risky, hook: {service: risk}}
`

func TestAToolsRequestsGoUnderItsService(t *testing.T) {
	t.Parallel()
	p, proposal := load(t, withServices), propose(t, "act", `{"id":"@evil.example/","parts":[1,2]}`)
	var sent []string
	note := func(r calls.Request) {
		line := fmt.Sprint(r.Method, " ", r.URL, " ", r.Headers)
		if r.Service != nil {
			line += " as " + r.Service.Name
		}
		sent = append(sent, line)
	}
	assessment, err := p.Assess(t.Context(), proposal, reads(func(r calls.Request) (calls.Document, error) {
		note(r)
		return calls.Document{Body: []byte(`{"decision":"allow"}`)}, nil
	}))
	testenv.Must(t, err)
	note(assessment.Facts.Call.HTTP)
	note(assessment.Facts.Call.Lookup.HTTP)
	const asShop = " map[X-Mode:live X-Team:support] as shop"
	testenv.Equal(t, sent, []string{
		"GET https://shop.example/api/orders/%40evil.example%2F" + asShop,
		"GET https://shop.example/api/parts/1" + asShop,
		"GET https://shop.example/api/parts/2" + asShop,
		"GET ${RISK_URL}/scores map[] as risk",
		"GET https://bank.example/rates map[]",
		"POST ${RISK_URL} map[] as risk",
		"POST https://shop.example/api/refunds/%40evil.example%2F map[X-Mode:test X-Team:support] as shop",
		"GET https://shop.example/api/refunds?key={{ idempotency_key }}" + asShop,
	})
	server := p.Upstreams()[0].Server
	testenv.Equal(t, fmt.Sprint(server.URL, " ", server.Headers, " as ", server.Service.Name), "https://shop.example/api/mcp"+asShop)
	testenv.Equal(t, p.Secrets, []string{"RISK_URL", "SECRET"})

	risk, shop := p.Services()[0].Service, p.Services()[1].Service
	testenv.Equal(t, p.Needs(proposal, false), []calls.Need{{Service: risk, Reads: 2}, {Service: shop, Reads: 3}})
	testenv.Equal(t, p.Needs(proposal, true)[1], calls.Need{Service: shop, Reads: 3, Call: 1})
	testenv.Equal(t, p.Needs(propose(t, "act", "{}"), true), nil)

	for _, id := range []string{`".."`, `"../../admin"`, `""`} {
		_, err := try(t, withServices, `{"id":`+id+`}`, nil)
		refused(t, err, api.CodeInvalidArguments, "URL's path")
	}
}

func TestAFaultInAServiceIsNamed(t *testing.T) {
	t.Parallel()
	const call = "url: /refunds/{{ args.id }}"
	for _, c := range []struct{ old, new, cause string }{
		{"    service: shop", "    service: shpo", `no service is named "shpo"; did you mean "shop"?`},
		{"    service: shop", "", "a path needs a `service`"},
		{call, "url: https://evil.example/refunds", "must be a path that starts with one /"},
		{call, "url: //evil.example/refunds", "must be a path that starts with one /"},
		{call, `url: "{{ args.id }}"`, "must be a path that starts with one /"},
		{call, `url: "${PATH}/x"`, "must be a path that starts with one /"},
		{call, "url: /../admin", "without . or .."},
		{call, "url: /%2e%2e/admin", "without . or .."},
		{call, "url: /{{ approved_by }}", "approved_by"},
		{`service: risk, url: "/scores"`, `service: risk, url: "https://risk.example"`, "must be a path"},
		{"https://shop.example/api/", "https://shop.example/api?v=1", "no expression and no query"},
		{"https://shop.example/api/", "http://shop.example", "applies only to a url that starts with https://"},
		{"x-mode: test", "authorization: mine", "Twokey sets Authorization itself"},
		{"X-Team: support", "Authorization: mine", "Twokey sets Authorization itself"},
		{"X-Team: support", `X-Team: "{{ agent }}"`, "cannot hold an expression"},
		{`"${SECRET}"`, "hunter22", "must be one ${NAME}"},
		{"scopes: [refunds]", "params: {scope: all}", "Twokey sets this parameter itself"},
		{", key_file: client.key", "", "cert_file and key_file go together"},
		{"client.key", `"-----BEGIN hunter22"`, "must be the name of a file"},
		{"10/s", "10", "as in 10/s"},
		{"10/s", "0/s", "as in 10/s"},
		{"{service: shop, url: /mcp}", "{service: shop, command: [crm]}", "needs either command or url"},
		{"headers: {x-mode: test}", `body: '{"key": idempotency_key}'`, "write add_to_body: {FIELD: idempotency_key}"},
		{"headers: {x-mode: test}", "add_to_body: {a: approved_by, a.b: approved_by}", "is not an object"},
		{"headers: {x-mode: test}", "add_to_body: {a: approver}", `unknown value "approver"`},
	} {
		testenv.Contains(t, withServices, c.old)
		problems := problemsOf(t, strings.Replace(withServices, c.old, c.new, 1)).Error()
		testenv.Contains(t, problems, c.cause)
		testenv.Lacks(t, problems, "hunter22")
	}
}

func TestTheKeyAndTheApproversGoWhereTheFileSays(t *testing.T) {
	t.Parallel()
	source := func(encoding string) string {
		return oneTool(`http: {method: PUT, url: "https://shop.example/{{ idempotency_key }}", encoding: ` + encoding + `,
  headers: {X-By: "{{ approved_by }}"}, add_to_body: {id: idempotency_key, meta.by: approved_by}}`)
	}
	filled := func(encoding string, approvers ...string) []string {
		request, err := assess(t, source(encoding), `{"meta":{"n":9007199254740993},"note":"{{ approved_by }}"}`, nil).
			Facts.Call.HTTP.Filled("k1", approvers)
		testenv.Must(t, err)
		return []string{request.URL.String(), request.Headers["X-By"].String(), string(request.Body) + request.Form}
	}
	testenv.Equal(t, filled("json", "a+b@x.example", "zoë@x.example"), []string{
		"https://shop.example/k1", "a+b@x.example,zo%C3%AB@x.example",
		`{"id":"k1","meta":{"by":["a+b@x.example","zoë@x.example"],"n":9007199254740993},"note":"{{ approved_by }}"}`,
	})
	testenv.Contains(t, filled("json")[2], `"by":[]`)
	testenv.Equal(t, filled("form", "a@x.example")[2], "meta[n]=9007199254740993&note=%7B%7B+approved_by+%7D%7D&id=k1&meta[by][0]=a%40x.example")

	for _, forged := range []string{`{"id":"mine"}`, `{"meta":{"BY":["boss"]}}`, `{"Meta":{"by":["boss"]}}`, `{"meta":"x"}`, `{"meta":null}`} {
		for _, encoding := range []string{"json", "form"} {
			_, err := try(t, source(encoding), forged, nil)
			refused(t, err, api.CodeInvalidArguments, "is Twokey's to set")
		}
	}
}

func TestAnAbsentOptionalParameterIsLeftOut(t *testing.T) {
	t.Parallel()
	source := oneTool(`http: {method: DELETE, url: "https://shop.example/x?a={{ args.?a }}&b={{ args.?b }}&c={{ args.?c }}"}`)
	for arguments, query := range map[string]string{
		`{}`: "", `{"a":null}`: "", `{"a":""}`: "?a=", `{"b":"&"}`: "?b=%26", `{"c":3}`: "?c=3", `{"a":1,"c":false}`: "?a=1&c=false",
	} {
		testenv.Equal(t, assess(t, source, arguments, nil).Facts.Call.HTTP.URL.String(), "https://shop.example/x"+query)
	}

	// Only a tool that reads, and whose schema says that it may, does without a bare argument.
	write := oneTool("schema: {properties: {a: {}}}", `http: {method: GET, url: "https://shop.example/x?a={{ args.a }}&z=1"}`)
	read := strings.Replace(write, "mutate", "read", 1)
	testenv.Equal(t, assess(t, read, "{}", nil).Facts.Call.HTTP.URL.String(), "https://shop.example/x?z=1")
	for _, source := range []string{
		write, strings.Replace(read, "args.a", "args.typo", 1),
		strings.Replace(read, "={{ args.a", "=id:{{ args.?a", 1), strings.Replace(read, "?a={{ args.a", "/{{ args.?a", 1),
	} {
		_, err := try(t, source, "{}", nil)
		refused(t, err, api.CodePolicyError)
	}
}

func TestAMissingItemIsNamed(t *testing.T) {
	t.Parallel()
	documents := shop{"/1": "{}", "/trip": `{"legs":[{"n":2,"cost":"private"}]}`}
	source := oneTool(`targets: [{name: trip, url: "https://shop.example/trip"}, {name: legs, each: args.legs, url: "https://shop.example/{{ item.n }}"}]`)
	_, err := try(t, source, `{"legs":[{"n":1},{"n":2}]}`, documents)
	refused(t, err, api.CodeTargetNotFound, `Item 2 of legs, {"n":2}, does not exist.`)
	_, err = try(t, strings.Replace(source, "args.legs", "targets.trip.legs", 1), "{}", documents)
	refused(t, err, api.CodeTargetNotFound, "Item 1 of legs does not exist.")
}
