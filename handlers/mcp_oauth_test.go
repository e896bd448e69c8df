package handlers

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/inbox"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/handlers/serve"
	"github.com/twokey/twokey/internal/ssotest"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

// oauthSite is an impatient site that takes a stand-in's tokens, since a real issuer will not sign the odd ones.
type oauthSite struct {
	*site
	provider *ssotest.Provider
}

func eachOAuthSite(t *testing.T, personClaim string, test func(t *testing.T, s oauthSite)) {
	t.Helper()
	dbtest.Each(t, func(t *testing.T, db *models.DB) {
		provider := ssotest.New(t)
		test(t, oauthSite{provider: provider, site: newSite(t, db, func(config *Config) {
			config.MCPWait = time.Nanosecond
			config.MCPIssuer = auth.NewTokenIssuer(auth.TokenIssuerConfig{
				Issuer: provider.URL, Audience: "twokey-api", Scopes: []string{"tools", "email"}, PersonClaim: cmp.Or(personClaim, auth.EmailClaim),
				Clients: map[string]string{"app": "bot", "twokey-api": "bot", "orphan": "nobody"},
			})
		})})
	})
}

// holder sends a token of the subject's, with the claims laid over the usual ones. nil removes one.
func (s oauthSite) holder(subject string, claims ssotest.Claims) visitor {
	all := ssotest.Claims{"iss": s.provider.URL, "aud": "twokey-api", "sub": subject, "client_id": "app", "exp": time.Now().Add(time.Hour).Unix()}
	maps.Copy(all, claims)
	maps.DeleteFunc(all, func(_ string, value any) bool { return value == nil })
	return s.bearer(s.provider.Sign(all))
}

// settled returns an action's row once it is parked or done.
func (s oauthSite) settled(id string) *models.Action {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), testenv.Patience)
	defer cancel()
	a, err := s.Store.Wait(ctx, auth.Operator(), id, store.Goal{Status: serve.Parked}, nil)
	testenv.Must(s.t, err)
	return a
}

func TestAClientWithNoCredentialIsToldWhereToGetAToken(t *testing.T) {
	eachOAuthSite(t, "", func(t *testing.T, s oauthSite) {
		const path = "/.well-known/oauth-protected-resource"
		challenge := `Bearer resource_metadata="` + s.BaseURL + path + `/mcp", scope="tools email"`
		testenv.Equal(t, s.stranger().rpc(1, "ping", "{}").is(401).header.Get("WWW-Authenticate"), challenge)
		testenv.Equal(t, s.holder("u1", ssotest.Claims{"iss": "https://é\"\n.example"}).rpc(1, "ping", "{}").is(401).header.Get("WWW-Authenticate"),
			challenge+`, error="invalid_token", error_description="The token is from the issuer https://n.example, and TWOKEY_MCP_ISSUER is `+s.provider.URL+`."`)
		for _, address := range []string{path, path + "/mcp"} {
			s.stranger().get(address).is(200, `"resource":"`+s.BaseURL+`/mcp"`, `"authorization_servers":["`+s.provider.URL+`"]`, `["tools","email"]`)
		}
		testenv.Equal(t, s.holder("u1", nil).get("/v1/actions").is(401).header.Get("WWW-Authenticate"), "Bearer")

		s.provider.SetDown(true)
		s.holder("u1", nil).rpc(1, "ping", "{}").refused(503, api.ProblemUnavailable, "the issuer's keys")
		s.bearer(s.key).rpc(1, "ping", "{}").is(200)
		s.provider.SetDown(false)
		s.holder("u1", nil).rpc(1, "ping", "{}").is(200)
		s.provider.SetDown(true)
		// For a moment, go-oidc answers from the fetch that has just ended.
		testenv.Eventually(t, "an unknown key is put down to the outage", func() bool {
			return s.holder("u1", ssotest.Claims{"forged": true}).rpc(1, "ping", "{}").status == http.StatusServiceUnavailable
		})
	})
}

func TestWithNoIssuerThereIsNoOAuth(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		s.stranger().get("/.well-known/oauth-protected-resource/mcp").is(404)
		testenv.Equal(t, s.stranger().rpc(1, "ping", "{}").is(401).header.Get("WWW-Authenticate"), "Bearer")
	})
}

func TestEachBadTokenIsRefusedWithItsCause(t *testing.T) {
	eachOAuthSite(t, "", func(t *testing.T, s oauthSite) {
		later := time.Now().Add(time.Hour).Unix()
		for _, c := range []struct {
			claims ssotest.Claims
			status int
			cause  string
		}{
			{ssotest.Claims{"client_id": nil, "azp": "app", "aud": []string{"account", "twokey-api"}}, 200, ""},
			{ssotest.Claims{"client_id": nil, "cid": "app", "scp": []string{"tools"}}, 200, ""},
			{ssotest.Claims{"client_id": nil, "appid": "app"}, 200, ""},
			{ssotest.Claims{"client_id": nil, "azp": "twokey-api", "scp": "tools"}, 200, ""},
			{ssotest.Claims{"iss": s.provider.URL + "/"}, 401, "is from the issuer"},
			{ssotest.Claims{"forged": true}, 401, "signature matches none"},
			{ssotest.Claims{"client_id": nil}, 401, "is an ID token"},
			{ssotest.Claims{"client_id": nil, "azp": "twokey-api"}, 401, "is an ID token"},
			{ssotest.Claims{"client_id": nil, "azp": "app", "aud": []string{"app", "twokey-api"}}, 401, "is an ID token"},
			{ssotest.Claims{"aud": "twokey-api-2"}, 401, "for another resource"},
			{ssotest.Claims{"aud": nil}, 401, "for another resource"},
			{ssotest.Claims{"exp": 1}, 401, "expired at 1970"},
			{ssotest.Claims{"exp": nil}, 401, "no expiry"},
			{ssotest.Claims{"nbf": later}, 401, "not valid until"},
			{ssotest.Claims{"cnf": ssotest.Claims{"jkt": "x"}}, 401, "bound to a key"},
			{ssotest.Claims{"client_id": nil, "scope": "tools"}, 401, "names no client"},
			{ssotest.Claims{"sub": nil}, 401, "no usable subject"},
			{ssotest.Claims{"client_id": "App"}, 403, "add it to TWOKEY_MCP_CLIENTS"},
			{ssotest.Claims{"client_id": "orphan"}, 403, "nobody, which does not exist"},
		} {
			s.holder("u1", c.claims).rpc(1, "ping", "{}").is(c.status, c.cause)
		}
		const unsigned = "eyJhbGciOiJub25lIn0.e30."
		s.bearer(unsigned).rpc(1, "ping", "{}").is(401, "public-key algorithm")
		testenv.Must(t, s.db.Write(t.Context(), auth.SuspendCredentials))
		s.holder("u1", nil).rpc(1, "ping", "{}").is(403, "twokey resume")
	})
}

func TestATokensPersonCannotApproveWhicheverClaimNamesThem(t *testing.T) {
	eachOAuthSite(t, "", func(t *testing.T, s oauthSite) {
		ann, sam := s.addPerson("ann", models.RoleReviewer, "support"), s.addPerson("sam", models.RoleReviewer, "support")
		var ids []string
		ask := func(subject string, claims ssotest.Claims, want string) {
			a := s.settled(s.holder(subject, claims).call(fmt.Sprintf(`{"name": "pay", "arguments": {"amount": %d}}`, len(ids)+1)))
			testenv.Equal(t, a.OnBehalfOf, want)
			ids = append(ids, a.ID)
		}
		ask("u1", ssotest.Claims{"email": "Ann@example.com", "email_verified": true}, ann.email)
		ask("u2", ssotest.Claims{"email": ann.email, "email_verified": false}, "u2")
		ask("u3", ssotest.Claims{"email": ann.email}, "u3")
		ask("e1", ssotest.Claims{"email": ann.email, "xms_edov": true}, ann.email)
		ask("e2", ssotest.Claims{"email": ann.email, "xms_edov": false}, "e2")
		ask("u4", ssotest.Claims{"email": "a@corp.example", "email_verified": true, "upn": "ANN@example.com"}, "a@corp.example")
		ask("u5", ssotest.Claims{"preferred_username": ann.email}, "u5")
		ask(ann.email, nil, "subject:"+ann.email)
		ask("linked", nil, "linked")
		dbtest.Exec(t, s.db, "UPDATE people SET issuer = ?, subject = 'linked' WHERE email = ?", s.provider.URL, ann.email)
		ask("linked", nil, ann.email)

		for _, id := range ids {
			action := decode[api.Action](sam.api.get("/v1/actions/" + id).is(200))
			testenv.True(t, action.OnBehalfOfVerified)
			ann.api.post("/v1/actions/"+id+"/votes", ballotJSON(api.Approve, &action)).refused(403, api.ProblemSelfApproval, "You asked for this")
		}
		snapshot, err := s.Inbox.Snapshot(t.Context())
		testenv.Must(t, err)
		for _, who := range []struct {
			person
			needed int
		}{{ann, 0}, {sam, len(ids)}} {
			caller, err := s.Directory.Bearer(t.Context(), strings.TrimPrefix(who.api.header.Get("Authorization"), "Bearer "))
			testenv.Must(t, err)
			for _, count := range []func() (inbox.Counts, error){
				func() (inbox.Counts, error) { return s.Inbox.Counts(t.Context(), caller) },
				func() (inbox.Counts, error) { return snapshot.Counts(t.Context(), caller) },
			} {
				counts, err := count()
				testenv.Must(t, err)
				testenv.Equal(t, counts.NeedsMe, who.needed)
			}
		}
		s.toolGot()
	})
}

func TestOnlyATokenGivesTheVerifiedMark(t *testing.T) {
	eachOAuthSite(t, "upn", func(t *testing.T, s oauthSite) {
		sam := s.addPerson("sam", models.RoleReviewer, "support")
		ann := s.holder("u1", ssotest.Claims{"upn": "ann@example.com", "email": "old@example.com"})
		ann.with("Twokey-On-Behalf-Of", "bo@example.com").call(payFive, `"isError":true`, "cannot name anyone else")
		ann.call(`{"name": "pay", "arguments": {}, "_meta": {"twokey/on_behalf_of": "bo"}}`, `"isError":true`, "cannot name anyone else")
		verified := s.settled(ann.with("Twokey-On-Behalf-Of", "Ann@example.com").call(payFive)).ID
		sam.browser.get("/actions/"+verified).is(200, `id="card-person"`, "old@example.com")
		sam.browser.get("/actions/"+verified+"/evidence").is(200, "On behalf of (verified)", s.provider.URL, "old@example.com")

		for _, agent := range []visitor{s.bearer(s.key), s.holder("app", nil)} {
			claimed := s.settled(agent.with("Twokey-On-Behalf-Of", "ann@example.com").call(payFive)).ID
			testenv.NotEqual(t, claimed, verified)
			testenv.Lacks(t, sam.browser.get("/actions/"+claimed).is(200).body, `id="card-person"`)
			testenv.Lacks(t, sam.api.get("/v1/actions/"+claimed).is(200).body, "on_behalf_of_verified")
			sam.browser.get("/actions/"+claimed+"/evidence").is(200, "On behalf of (unverified)")
		}
		s.bearer(s.key).post("/v1/actions", `{"tool": "pay", "on_behalf_of": "ann@example.com", "on_behalf_of_verified": true}`).is(422)

		// The digest covers both columns, so no bar is lifted and no mark given in the database.
		for i, change := range []string{"identity_aliases = '[]'", "identity = ''"} {
			id := s.settled(ann.call(fmt.Sprintf(`{"name": "pay", "arguments": {"amount": %d}}`, 10+i))).ID
			dbtest.Exec(t, s.db, "UPDATE actions SET "+change+" WHERE id = ?", id)
			sam.browser.get("/actions/"+id).is(200, "does not match its digests")
			sam.browser.get("/actions/"+id+"/evidence").is(200, "Do not trust this page")
		}
	})
}

func TestPeopleWhoShareAClientShareNoActionsRunsOrFiles(t *testing.T) {
	eachOAuthSite(t, "", func(t *testing.T, s oauthSite) {
		s.publish(strings.NewReplacer("[look, pay]", "[look, pay, read_file, write_file]", "[read]", "[read, network]").Replace(testPolicy) +
			"  - {name: free, tools: [look, read_file, write_file], decision: allow}\nfiles: {}\n")
		// The two people have one address, so only their subjects tell them apart.
		claims := ssotest.Claims{"email": "desk@example.com", "email_verified": true}
		ann, bo, key := s.holder("ann", claims), s.holder("bo", claims), s.bearer(s.key).with("Twokey-On-Behalf-Of", "desk@example.com")
		for _, header := range []string{"Mcp-Session-Id", "Idempotency-Key", "Twokey-Run"} {
			actions, runs := map[string]bool{}, map[string]bool{}
			for _, who := range []visitor{ann, bo, key} {
				a := s.settled(who.with(header, "same").call(fmt.Sprintf(`{"name": "pay", "arguments": {"amount": 5, "to": %q}}`, header)))
				testenv.Equal(t, who.with(header, "same").call(fmt.Sprintf(`{"name": "pay", "arguments": {"amount": 5, "to": %q}}`, header)), a.ID)
				actions[a.ID], runs[a.RunID] = true, true
			}
			testenv.Equal(t, len(actions), 3)
			testenv.Equal(t, len(runs) == 3, header == "Twokey-Run")
		}

		anns := s.settled(ann.with("Twokey-Run", "same").call(`{"name": "look", "arguments": {"private": 1}}`))
		for _, other := range []visitor{bo, key} {
			other.call(waitFor(anns.ID), `"isError":true`, "no such action")
			testenv.NotEqual(t, s.settled(other.with("Twokey-Run", anns.RunID).call(`{"name": "look"}`)).RunID, anns.RunID)
		}
		ann.call(waitFor(anns.ID), "private")
		key.post("/v1/actions/"+s.settled(ann.call(payFive)).ID+"/cancel", "{}").is(404)
		testenv.Lacks(t, key.get("/v1/actions").is(200).body, "on_behalf_of_verified")

		const read = `{"name": "read_file", "arguments": {"path": "note.txt"}}`
		written := s.settled(ann.call(`{"name": "write_file", "arguments": {"path": "note.txt", "content": "for Ann"}}`))
		testenv.Equal(t, written.Status, api.StatusSucceeded)
		testenv.Contains(t, string(s.settled(ann.call(read)).Output), "for Ann")
		untrusted := s.settled(ann.call(`{"name": "look"}`))
		testenv.Equal(t, s.settled(ann.call(`{"name": "look", "arguments": {"again": true}}`)).TaintedBy, untrusted.ID)
		for _, other := range []visitor{bo, key} {
			a := s.settled(other.call(read))
			testenv.NotEqual(t, a.Status, api.StatusSucceeded)
			testenv.Equal(t, a.TaintedBy, "")
		}
	})
}

func TestOnePersonCannotEndAnothersWait(t *testing.T) {
	eachOAuthSite(t, "", func(t *testing.T, s oauthSite) {
		sam := s.addPerson("sam", models.RoleReviewer, "support")
		ann := s.holder("ann", nil).with("Mcp-Session-Id", "same")
		a := s.settled(ann.call(payFive))
		s.MCPWait = testenv.Patience
		var answer response
		var waiting sync.WaitGroup
		waiting.Go(func() { answer = ann.rpc(7, "tools/call", waitFor(a.ID)) })
		testenv.Eventually(t, "the call waits", func() bool {
			waiters, _, _ := s.Taken()
			return waiters == 1
		})
		s.holder("bo", nil).with("Mcp-Session-Id", "same").rpc(0, "notifications/cancelled", `{"requestId": 7}`).is(http.StatusAccepted)
		sam.api.post("/v1/actions/"+a.ID+"/votes", ballotJSON(api.Approve, &api.Action{ReviewDigest: a.ReviewDigest})).is(http.StatusOK)
		waiting.Wait()
		answer.is(http.StatusOK, `"status":"succeeded"`)
	})
}

func TestErasingRemovesATokensAddresses(t *testing.T) {
	eachOAuthSite(t, "", func(t *testing.T, s oauthSite) {
		a := s.settled(s.holder("u1", ssotest.Claims{"email": "ann@example.com", "email_verified": true, "upn": "al@example.com"}).call(`{"name": "look"}`))
		_, err := s.Admin.Erase(t.Context(), auth.Operator(), a.ID)
		testenv.Must(t, err)
		a = s.settled(a.ID)
		testenv.Equal(t, a.OnBehalfOf+strings.Join(a.IdentityAliases, ""), "")
		page := s.addPerson("audrey", models.RoleAuditor).browser.get("/actions/"+a.ID+"/evidence").is(http.StatusOK, "Erased on")
		testenv.Lacks(t, page.body, "ann@example.com", "al@example.com", "Do not trust")
	})
}
