package handlers

import (
	"crypto/rand"
	"maps"
	"net/http"
	"strings"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

// access is the status that each caller gets: no credential, the action's agent, another agent,
// a reviewer with a seat, a reviewer without one, an auditor and an admin.
type access [7]int

func everyone(status int) access {
	return access{status, status, status, status, status, status, status}
}

// coreAccess says who may do what; each other area's table is beside its routes.
// Each request is about a fresh pending action.
var coreAccess = map[string]access{
	"GET /healthz":               everyone(200),
	"GET /readyz":                everyone(200),
	"GET /openapi.json":          everyone(200),
	"GET /v1/openapi.json":       everyone(200),
	"GET /static/:version/:file": everyone(200),
	"GET /signin":                everyone(200),
	"POST /signin":               everyone(401),
	"GET /signin/oidc":           everyone(404), // This site has no provider.
	"GET /signin/oidc/callback":  everyone(404),
	"GET /setup/:secret":         everyone(410),
	"POST /setup/:secret":        everyone(410),
	"GET /invitations/:secret":   everyone(410),
	"POST /invitations/:secret":  everyone(410),

	"POST /v1/actions":              {401, 201, 201, 403, 403, 403, 403},
	"GET /v1/actions":               {401, 200, 200, 200, 200, 200, 200},
	"GET /v1/actions/:id":           {401, 200, 404, 200, 404, 200, 200},
	"POST /v1/actions/:id/votes":    {401, 403, 403, 200, 404, 403, 403},
	"POST /v1/actions/:id/withdraw": {401, 403, 403, 409, 404, 409, 409},
	"POST /v1/actions/:id/edit":     {401, 403, 403, 200, 404, 403, 403},
	"POST /v1/actions/:id/notes":    {401, 409, 404, 200, 404, 200, 200},
	"GET /v1/actions/:id/notes":     {401, 200, 404, 200, 404, 200, 200},
	"POST /v1/actions/:id/cancel":   {401, 200, 404, 403, 404, 403, 200},
	"POST /v1/actions/:id/resolve":  {401, 403, 404, 409, 404, 403, 409},
	"POST /v1/actions/:id/start":    {401, 409, 404, 403, 403, 403, 403},
	"POST /v1/actions/:id/result":   {401, 409, 404, 403, 403, 403, 403},
	"GET /v1/tools":                 {401, 200, 200, 403, 403, 403, 403},
	"POST /v1/policy/proposals":     {401, 403, 403, 403, 403, 403, 422},
	"GET /v1/audit/events":          {401, 403, 403, 403, 403, 200, 403},

	"POST /v1/runs":                           {401, 201, 201, 403, 403, 403, 403},
	"GET /v1/runs/:run":                       {401, 200, 404, 200, 404, 200, 200},
	"POST /v1/runs/:run/usage":                {401, 200, 404, 403, 403, 403, 403},
	"POST /v1/runs/:run/stop":                 {401, 200, 404, 200, 404, 403, 200},
	"POST /v1/runs/:run/grants/:grant/revoke": {401, 404, 404, 404, 404, 403, 404}, // There is no such grant.
	"POST /mcp":                               {401, 415, 415, 403, 403, 403, 403}, // 415: admitted, but this is a form
	"POST /v1/screen":                         {401, 200, 200, 403, 403, 403, 403},

	"GET /":                      {toSignIn, toSignIn, toSignIn, 200, 200, 200, 200},
	"GET /actions/:id":           {toSignIn, toSignIn, toSignIn, 200, 404, 200, 200},
	"GET /actions/:id/next":      {toSignIn, toSignIn, toSignIn, 303, 404, 303, 303},
	"POST /actions/:id/votes":    {toSignIn, toSignIn, toSignIn, 303, 404, 403, 403},
	"POST /actions/:id/withdraw": {toSignIn, toSignIn, toSignIn, 409, 404, 409, 409},
	"POST /actions/:id/edit":     {toSignIn, toSignIn, toSignIn, 303, 404, 403, 403},
	"POST /actions/:id/notes":    {toSignIn, toSignIn, toSignIn, 303, 404, 303, 303},
	"POST /actions/:id/cancel":   {toSignIn, toSignIn, toSignIn, 403, 404, 403, 303},
	"POST /actions/:id/resolve":  {toSignIn, toSignIn, toSignIn, 409, 404, 403, 409},
	"POST /actions/:id/dismiss":  {toSignIn, toSignIn, toSignIn, 303, 404, 403, 303},
	"GET /live":                  {401, 401, 401, 400, 400, 400, 400}, // 400: admitted, but this is no upgrade
	"POST /signout":              everyone(toSignIn),
}

// toSignIn stands for a redirect to the sign-in page, to tell it from one that follows a success.
const toSignIn = -303

func TestEveryRouteAdmitsOnlyWhomItShould(t *testing.T) {
	t.Parallel()
	s := newSite(t, dbtest.SQLite(t), nil)
	both := func(p person) visitor { return p.browser.with("Authorization", p.api.header.Get("Authorization")) }
	callers := [len(access{})]visitor{
		s.stranger(), s.bearer(s.key), s.bearer(s.addAgent("other")),
		both(s.addPerson("seated", models.RoleReviewer, "support")), both(s.addPerson("unseated", models.RoleReviewer, "legal")),
		both(s.addPerson("auditor", models.RoleAuditor, "support")), both(s.addPerson("admin", models.RoleAdmin, "support")),
	}
	accessTable := maps.Clone(coreAccess)
	for _, area := range []map[string]access{runsAccess, reportsAccess, proofAccess, adminAccess} {
		maps.Copy(accessTable, area)
	}
	const last = "POST /signout"
	var routes []string
	for _, route := range s.engine.Routes() {
		if name := route.Method + " " + route.Path; name != last {
			routes = append(routes, name)
		}
	}
	if routes = append(routes, last); len(routes) != len(accessTable) {
		t.Errorf("there are %d routes, and %d entries in accessTable", len(routes), len(accessTable))
	}

	for _, route := range routes {
		var got access
		for i, caller := range callers {
			got[i] = s.try(caller, route)
		}
		if want, listed := accessTable[route]; !listed {
			t.Errorf("%s has no entry in accessTable; it answers %v", route, got)
		} else if got != want {
			t.Errorf("%s answers %v, want %v", route, got, want)
		}
	}
}

func (s *site) try(caller visitor, route string) int {
	method, path, _ := strings.Cut(route, " ")
	action := &api.Action{}
	if strings.Contains(path, ":id") {
		action = s.propose("pay", `{"amount": 5}`)
	}
	if strings.Contains(path, ":run") || strings.HasSuffix(path, "/stop-run") {
		action = s.proposeIn(rand.Text(), "pay", `{"amount": 5}`)
	}
	body := map[string]string{
		"/v1/runs/:run/usage":     `{"tokens": 1}`,
		"/v1/policy/proposals":    "{}",
		"/mcp":                    "{}",
		"/v1/screen":              `{"text": "Hello"}`,
		"/v1/actions":             `{"tool": "hidden"}`,
		"/v1/actions/:id/votes":   ballotJSON(api.Reject, action),
		"/v1/actions/:id/notes":   `{"text": "Hello"}`,
		"/actions/:id/notes":      "text=Hello",
		"/v1/actions/:id/result":  `{"outcome": "failed"}`,
		"/v1/actions/:id/resolve": `{"outcome": "failed", "comment": "Checked"}`,
		"/actions/:id/votes":      ballotForm(api.Reject, action).Encode() + "&comment=No",
		"/v1/actions/:id/edit":    `{"arguments": {"amount": 4}, "review_digest": "` + action.ReviewDigest + `"}`,
		"/actions/:id/edit":       "amount.amount=4&review_digest=" + action.ReviewDigest,
		"/actions/:id/resolve":    "outcome=failed&comment=Checked",
		"/signin":                 "email=" + caller.header.Get("Authorization"),
	}[path]
	path = strings.NewReplacer(":id", action.ID, ":run", action.RunID, ":file", "main.js").Replace(path)
	r := caller.with("Origin", s.BaseURL).with("Content-Type", "application/x-www-form-urlencoded").send(method, path, body)
	if r.status == http.StatusSeeOther && strings.HasPrefix(r.header.Get("Location"), "/signin") {
		return toSignIn
	}
	return r.status
}
