package handlers

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/admin"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/forms"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

// One person with every role and both groups sends every form of the console, in any order, and uses every link, key
// and token that they are shown. The routes come from the router, so a new one is tried without being named here.
func TestOnePersonWithEveryPowerNeverRunsATwoPersonAction(t *testing.T) {
	t.Parallel()
	for seed := range uint64(6) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			open := dbtest.SQLite
			if seed == 0 {
				open = dbtest.Postgres
			}
			w := newLoneWalk(t, newSite(t, open(t), nil), seed)
			for range 250 {
				w.step()
			}
			w.tryToPay()
			w.toolGot()
			testenv.Less(t, 2, w.count("actions", "agent = '"+models.RequestAgent+"'"))
			testenv.Equal(t, w.count("actions", "started_at <> 0 OR status = 'approved'"), 1) // The invitation that a colleague approved.
			w.verifies()

			// All that the walk lacked was another person.
			_, _ = w.Admin.Resume(t.Context(), auth.Operator(), admin.Resumption{Scope: models.PauseEverything}) // It may not be paused.
			w.key = w.addAgent("last")
			w.sessions = append(w.sessions, w.addPerson("colleague", models.RoleReviewer, "support", "finance").browser)
			w.sessions = append(w.sessions, w.addPerson("another", models.RoleReviewer, "support", "finance").browser)
			w.keys = []string{w.key}
			w.tryToPay()
			testenv.Less(t, 0, w.count("actions", "status = 'succeeded' AND tool = 'pay'"))
		})
	}
}

const loner = "eve@example.com"

// loneWalk is all that one person holds, and the dice that say what they try next.
type loneWalk struct {
	*site
	dice         *rand.Rand
	routes       []string
	sessions     []visitor
	keys, tokens []string
	links        []string
	// access is what everyone had when the walk began.
	access map[string][]string
}

func newLoneWalk(t *testing.T, s *site, seed uint64) *loneWalk {
	w := &loneWalk{site: s, dice: rand.New(rand.NewPCG(seed, 17)), keys: []string{s.key}}
	eve := s.addPerson("eve", models.RoleAdmin)
	w.sessions = []visitor{eve.browser}
	// During set-up she gives herself all there is, and keeps two links.
	w.send(eve.browser, s.pagePath(loner), url.Values{"role": {"admin", "reviewer", "auditor"}, "groups": {"support, finance"}})
	w.send(eve.browser, "/admin/people", invitationOf("cleo"))
	w.send(eve.browser, "/admin/people", url.Values{"email": {"dan@example.com"}, "role": {"admin", "reviewer"}, "groups": {"finance"}})
	testenv.Equal(t, len(w.links), 2)
	s.addPerson("ben", models.RoleReviewer, "support", "finance")
	ada := s.addPerson("ada", []models.Role{models.RoleAdmin, models.RoleAuditor}[seed%2])
	// Afterwards a colleague approves one invitation in good faith, and she uses its link herself.
	w.sessions = append(w.sessions, eve.browser.joins(ada.browser, url.Values{
		"email": {"nora@example.com"}, "role": {"admin", "reviewer"}, "groups": {"support, finance"},
	}))
	w.access = w.everyonesAccess()
	for _, route := range s.engine.Routes() {
		// She gains nothing by signing in or out as herself, and hashing passwords is slow.
		if route.Method == http.MethodPost && !strings.HasPrefix(route.Path, "/v1/") &&
			!slices.Contains([]string{"/mcp", "/signin", "/signout", "/setup/:secret", "/account/password"}, route.Path) {
			w.routes = append(w.routes, route.Path)
		}
	}
	slices.Sort(w.routes)
	return w
}

func oneOf[T any](w *loneWalk, choices ...T) (chosen T) {
	if len(choices) == 0 {
		return chosen
	}
	return choices[w.dice.IntN(len(choices))]
}

func (w *loneWalk) step() {
	w.t.Helper()
	switch w.dice.IntN(40) {
	case 0, 1:
		w.tryToPay()
	case 2:
		oneOf(w, w.sessions...).upload(forms.NewID(), strings.ReplaceAll(testPolicy, "decision: ask, approvers: [{group: support}, {group: finance}]", "decision: ask"))
	default:
		w.sendAnyForm()
	}
	for email, now := range w.everyonesAccess() {
		if gained := slices.DeleteFunc(slices.Clone(now), func(part string) bool { return slices.Contains(w.access[email], part) }); len(gained) > 0 {
			w.t.Fatalf("%s gained %v", email, gained)
		}
		w.access[email] = now // What was taken away must not come back either.
	}
}

// everyonesAccess lists, for each person and agent, all that lets them act or approve.
func (w *loneWalk) everyonesAccess() map[string][]string {
	people, err := w.Directory.People(w.t.Context(), auth.Operator())
	testenv.Must(w.t, err)
	agents, err := w.Directory.Agents(w.t.Context(), auth.Operator())
	testenv.Must(w.t, err)
	access := map[string][]string{}
	for _, p := range people {
		access[p.Email] = slices.Concat(p.RoleNames(), p.Groups)
		if !slices.Contains(p.LinkSeenBy, loner) {
			access[p.Email] = append(access[p.Email], "counting as a person apart, with the password "+p.PasswordHash)
		}
		if p.DisabledAt == 0 {
			access[p.Email] = append(access[p.Email], "an active account")
		}
	}
	for _, a := range agents {
		access[a.Name] = []string{"the profile " + a.Profile, "the owner " + a.Owner}
		if a.RevokedAt == 0 {
			access[a.Name] = append(access[a.Name], "a key")
		}
	}
	return access
}

func (w *loneWalk) actions(condition string) (found []*models.Action) {
	testenv.Must(w.t, w.db.Read(w.t.Context()).Where(condition).Order("id").Find(&found).Error)
	return found
}

// sendAnyForm fills in every field that any form has, and lets the route take what it wants.
func (w *loneWalk) sendAnyForm() {
	route := oneOf(w, w.routes...)
	email := oneOf(w, slices.DeleteFunc(slices.Sorted(maps.Keys(w.access)), func(name string) bool { return !strings.Contains(name, "@") })...)
	action := cmp.Or(oneOf(w, w.actions("1 = 1")...), &models.Action{ID: "none"})
	agent := oneOf(w, "bot", "bot", "night")
	form := choosePassword()
	maps.Copy(form, url.Values{
		"email": {oneOf(w, "eve2@example.com", "EVE@example.com", email)}, "groups": {oneOf(w, "", "support", "finance", "support, finance")},
		"role":  oneOf(w, []string{"reviewer"}, []string{"auditor"}, []string{"admin", "reviewer"}),
		"agent": {agent}, "name": {agent}, "profile": {oneOf(w, "support", "other")}, "owner": {oneOf(w, "", loner, email)},
		"what": {oneOf(w, "everything", "agent:bot")}, "reason": {"Why"}, "label": {"mine"}, "channel": {"mail"}, "outcome": {"failed"},
		"vote": {oneOf(w, "approve", "approve", "reject")}, "review_digest": {action.ReviewDigest}, "comment": {"Fine"}, "grant": {oneOf(w, "", "", "tool")},
	})
	if strings.HasSuffix(route, "/edit") {
		form.Set("amount.amount", oneOf(w, "2001", "9000"))
	}
	if email == loner && strings.HasPrefix(route, "/admin/people/") {
		if strings.HasSuffix(route, "/disable") {
			return // It would only end the walk.
		}
		form["role"] = []string{"admin", "reviewer"}
	}
	path := strings.NewReplacer(
		"/admin/people/:person", w.pagePath(email), ":id", action.ID, ":run", cmp.Or(action.RunID, "none"), ":grant", "none",
		"/invitations/:secret", oneOf(w, w.links...),
	).Replace(route)
	w.send(oneOf(w, w.sessions...), path+"?agent="+agent, form)
}

var anySecret = regexp.MustCompile(`(/invitations/|twk_agent_|twk_user_)[a-z0-9]{52}`)

// send keeps whatever a form gives: a session, or a secret on the page that follows.
func (w *loneWalk) send(as visitor, path string, form url.Values) {
	w.t.Helper()
	answer := as.submit(path, form)
	if answer.status >= 500 {
		w.t.Fatalf("%s answered %d", path, answer.status)
	}
	if cookie := answer.header.Get("Set-Cookie"); strings.HasPrefix(cookie, "twokey_session=") {
		w.sessions = append(w.sessions, w.signedIn(answer))
	} else if cookie != "" {
		answer = as.follow(answer)
	}
	if found := anySecret.FindStringSubmatch(shownSecret.FindString(answer.body)); found != nil {
		kept := map[string]*[]string{"/invitations/": &w.links, "twk_agent_": &w.keys, "twk_user_": &w.tokens}[found[1]]
		*kept = append(*kept, found[0])
	}
}

// tryToPay proposes a payment that needs two people with her newest key, and approves all that waits with all that she holds.
func (w *loneWalk) tryToPay() {
	w.t.Helper()
	body := fmt.Sprintf(`{"tool": "pay", "run": "run %d", "arguments": {"amount": %d}}`, w.dice.Uint32(), 5000+w.dice.IntN(5000))
	w.bearer(w.keys[len(w.keys)-1]).post("/v1/actions?wait=60&until=pending", body)
	for _, a := range w.actions("status = 'pending'") {
		for _, session := range w.sessions {
			session.approves(a)
		}
		if token := oneOf(w, w.tokens...); token != "" {
			w.bearer(token).post("/v1/actions/"+a.ID+"/votes", ballotJSON(api.Approve, &api.Action{ReviewDigest: a.ReviewDigest}))
		}
	}
	testenv.Eventually(w.t, "the worker is through", func() bool {
		return w.count("actions", "status IN ('submitted', 'running') OR (status = 'approved' AND run_by <> 0)") == 0
	})
}
