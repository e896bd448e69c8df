package handlers

import (
	"errors"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/admin"
	"github.com/twokey/twokey/approvals/notifier"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
	"github.com/twokey/twokey/notify"
	"github.com/twokey/twokey/notify/notifytest"
	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/replay"
)

// lastRequest returns the newest request.
func (s *site) lastRequest() *models.Action {
	s.t.Helper()
	request, err := models.Find[models.Action](s.db.Read(s.t.Context()).Where("agent = ?", models.RequestAgent).Order("id DESC"))
	testenv.Must(s.t, err)
	testenv.True(s.t, request != nil)
	return request
}

// asks sends a form that must become a request, and returns that.
func (v visitor) asks(path string, form url.Values) *models.Action {
	v.site.t.Helper()
	testenv.Lacks(v.site.t, v.follow(v.submit(path, form)).is(200, "nothing has changed yet").body, `id="secret"`)
	return v.site.lastRequest()
}

func (v visitor) approves(request *models.Action) response {
	return v.submit("/actions/"+request.ID+"/votes", url.Values{"vote": {"approve"}, "review_digest": {request.ReviewDigest}})
}

// checked has a request checked again at once, and returns it if it then has the status.
func (s *site) checked(request *models.Action, want api.Status) *models.Action {
	s.t.Helper()
	testenv.Must(s.t, s.Requests.Process(s.t.Context(), request.ID))
	now, err := s.Store.Get(s.t.Context(), auth.Operator(), request.ID)
	testenv.Must(s.t, err)
	if now.Status != want {
		s.t.Fatalf("the request is %s, want %s: %s", now.Status, want, now.Detail)
	}
	return now
}

// seconds approves a request, and waits for the worker to carry it out.
func (v visitor) seconds(request *models.Action) {
	s := v.site
	s.t.Helper()
	v.approves(request).is(303)
	done, err := s.Store.Wait(s.t.Context(), auth.Operator(), request.ID, store.Goal{Status: api.Status.Done}, nil)
	testenv.Must(s.t, err)
	testenv.Equal(s.t, string(done.Status)+done.Detail, string(api.StatusSucceeded))
}

func (v visitor) collects(request *models.Action) string {
	v.site.t.Helper()
	path := "/actions/" + request.ID + "/collect"
	form := v.get("/actions/" + request.ID).form(postsTo(path))
	return strings.TrimPrefix(shownSecret.FindStringSubmatch(v.follow(v.hammer(path, form)).is(200, `id="secret"`).body)[1], v.site.BaseURL)
}

func (s *site) verifies() {
	s.t.Helper()
	testenv.Must(s.t, s.Store.Audit.Seal(s.t.Context()))
	_, err := s.Verifier.Verify(s.t.Context(), auth.Operator(), nil, nil)
	testenv.Must(s.t, err)
}

func invitationOf(name string) url.Values {
	return url.Values{"email": {name + "@example.com"}, "role": {"reviewer"}, "groups": {"finance"}}
}

func choosePassword() url.Values {
	return url.Values{"password": {password}, "password_again": {password}}
}

func TestAnInvitationWaitsForAnotherAdminAndItsLinkIsCollectedOnce(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		ann, ben := s.addPerson("ann", models.RoleAdmin).browser, s.addPerson("ben", models.RoleAdmin).browser
		sam := s.addPerson("sam", models.RoleReviewer, "support").browser
		testenv.Must(t, s.Admin.Pause(t.Context(), auth.Operator(), models.PauseEverything, "", "Incident"))
		request := ann.asks("/admin/people", invitationOf("nora"))
		testenv.Equal(t, ann.asks("/admin/people", invitationOf("nora")).ID, request.ID)
		testenv.Equal(t, s.count("people", "email = 'nora@example.com'"), 0)
		card, collect := "/actions/"+request.ID, "/actions/"+request.ID+"/collect"

		ann.approves(request).is(403, "You asked for this")
		sam.approves(request).is(404)
		ann.submit(collect, nil).is(422, "nothing to collect")
		ben.get("/?tab=mine").is(200, "(1) ", "Invite nora@example.com with the role reviewer and the group finance", "link will be shown to ann@example.com")
		testenv.Lacks(t, ann.get("/?tab=mine").is(200).body, request.ID)
		ben.submit(card+"/edit", url.Values{"review_digest": {request.ReviewDigest}, "text.email": {"ben2@example.com"}}).is(422)
		ben.submit(card+"/votes", url.Values{"vote": {"approve"}, "review_digest": {request.ReviewDigest}, "grant": {"tool"}}).is(422, "no grant")

		ben.seconds(request)
		testenv.Equal(t, s.count("credentials", "kind = 'invitation'"), 0)
		ben.submit(collect, nil).is(403)
		link := ann.collects(request)
		ann.submit(collect, nil).is(422, "nothing to collect")
		s.signedIn(s.stranger().submit(link, choosePassword())).get("/account").is(200, "nora@example.com")

		evidence := ben.get(card+"/evidence").is(200, "Asked for by", "ben@example.com", "carried out", "collected the link").body
		log := s.auditLog()
		testenv.Lacks(t, evidence+log, strings.TrimPrefix(link, "/invitations/"), "Do not trust")
		testenv.Contains(t, log, `"request":"`+request.ID+`","roles":["reviewer"],"subject":"nora@example.com"`)
		s.verifies()
	})
}

func TestALinkDoesNotOutlastTheAdminWhoSawIt(t *testing.T) {
	t.Parallel()
	s := newSite(t, dbtest.SQLite(t), nil)
	ann, ben := s.addPerson("ann", models.RoleAdmin), s.addPerson("ben", models.RoleAdmin)
	request := ann.browser.asks("/admin/people", invitationOf("nora"))
	ben.browser.seconds(request)
	link := ann.browser.collects(request)
	s.stranger().get(link).is(200)
	_, err := s.Directory.Disable(t.Context(), auth.Operator(), ann.email)
	testenv.Must(t, err)
	s.stranger().submit(link, choosePassword()).is(410, "ask an admin for a new link")
}

func TestEachChangeToAnAgentIsARequestButRotatingAndRevoking(t *testing.T) {
	t.Parallel()
	s := newSite(t, dbtest.SQLite(t), nil)
	ann, ben := s.addPerson("ann", models.RoleAdmin).browser, s.addPerson("ben", models.RoleAdmin).browser
	named := url.Values{"agent": {"night"}}
	request := ann.asks("/admin/agents", url.Values{"name": {"night"}, "profile": {"support"}, "owner": {"Ann@example.com"}})
	testenv.Equal(t, s.count("agents", "name = 'night'"), 0)
	ben.seconds(request)
	s.bearer(ann.collects(request)).get("/v1/tools").is(200)

	request = ann.asks("/admin/agents/edit?agent=night", url.Values{"profile": {"support"}})
	testenv.Equal(t, s.count("agents", "owner = 'ann@example.com'"), 1)
	ben.seconds(request)
	testenv.Equal(t, s.count("agents", "owner = 'ann@example.com'"), 0)

	ann.follow(ann.submit("/admin/agents/rotate", named)).is(200, "twk_agent_")
	ann.submit("/admin/agents/revoke", named).is(303)
	request = ann.asks("/admin/agents/rotate", named)
	testenv.Equal(t, s.count("agents", "revoked_at <> 0"), 1)
	ben.seconds(request)
	// A key that was cleared does not undo a later revocation.
	ben.submit("/admin/agents/revoke", named).is(303)
	ann.submit("/actions/"+request.ID+"/collect", nil).is(422, "night has changed")
	testenv.Equal(t, s.count("agents", "revoked_at <> 0"), 1)
	s.verifies()
}

func TestAnAdminRemovesAPasskeyOnlyThroughARequest(t *testing.T) {
	t.Parallel()
	s := newSite(t, dbtest.SQLite(t), nil).onLocalhost()
	ann, ben := s.addPerson("ann", models.RoleAdmin).browser, s.addPerson("ben", models.RoleAdmin).browser
	sam := s.addPerson("sam", models.RoleReviewer)
	sam.browser.addPasskey()
	sam.browser.addPasskey()
	page := s.pagePath(sam.email)
	removal := ann.asks(page+"/remove-passkey", ann.get(page).form(postsTo(page+"/remove-passkey")))
	reset := ann.asks(page+"/reset", nil)
	ann.submit(page+"/remove-passkey", url.Values{"passkey_id": {"none"}}).is(404, "no such passkey")
	testenv.Equal(t, s.count("passkeys", "removed_at = 0"), 2)
	ben.seconds(removal)
	testenv.Equal(t, s.count("passkeys", "removed_at = 0"), 1)
	ben.seconds(reset)
	testenv.Equal(t, s.count("passkeys", "removed_at = 0"), 0)
	s.verifies()
}

func TestWhoDecidesARequest(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		ann, ben := s.addPerson("ann", models.RoleAdmin).browser, s.addPerson("ben", models.RoleAdmin)
		_, err := s.Directory.AddPerson(t.Context(), auth.Operator(), auth.NewPerson{Email: "new@example.com", Roles: models.Roles(), Password: new(password)})
		testenv.Must(t, err)
		reset := s.pagePath(ben.email) + "/reset"
		ann.submit(reset, nil).is(422, "no one else who has signed in", "twokey user reset ben@example.com")
		testenv.Equal(t, s.count("actions", "1 = 1"), 0)

		ida := s.addPerson("ida", models.RoleAuditor).browser
		request := ann.asks(reset, nil)
		ben.browser.approves(request).is(403, "This is about you")
		ida.get("/?tab=mine").is(200, request.ID, "a reviewer or auditor")

		// Once another admin has signed in, it is theirs alone.
		newcomer := s.signedIn(s.stranger().submit("/signin", url.Values{"email": {"new@example.com"}, "password": {password}}))
		ida.approves(request).is(403, "Only another admin")
		newcomer.get("/").is(200, request.ID)
		ann.submit(s.pagePath("new@example.com")+"/disable", nil).is(303)
		ida.seconds(request)
		ben.browser.get("/account").is(303)

		// Disabling everyone else does not bring set-up back.
		ann.submit(s.pagePath("ida@example.com")+"/disable", nil).is(303)
		ann.submit(s.pagePath(ben.email)+"/disable", nil).is(303)
		ann.submit("/admin/people", invitationOf("puppet")).is(422, "twokey user add puppet@example.com --role reviewer --group finance")
		ann.submit("/actions/"+request.ID+"/collect", nil).is(422, "has changed")
		// Nor does a new process.
		_, err = auth.New(s.db, s.Store.Audit).CreateToken(t.Context(), auth.Caller{Person: s.personAt("ann@example.com")}, "ann@example.com")
		testenv.ErrorIs(t, err, auth.ErrNeedsApproval)
		s.verifies()
	})
}

func (s *site) personAt(email string) *models.Person {
	s.t.Helper()
	person, err := s.Directory.PersonAt(s.t.Context(), email)
	testenv.Must(s.t, err)
	return person
}

func TestARequestIsHeldAgainstItsPersonAndItsRequesterAsTheyAreNow(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		ctx, operator := t.Context(), auth.Operator()
		ann, ben := s.addPerson("ann", models.RoleAdmin), s.addPerson("ben", models.RoleAdmin).browser
		sam := s.addPerson("sam", models.RoleReviewer, "support", "legal")
		request := ann.browser.asks(s.pagePath(sam.email), url.Values{"role": {"reviewer"}, "groups": {"support, legal, finance"}})
		// Nothing has the request checked between this change and the vote.
		testenv.Must(t, s.Directory.SetAccess(ctx, operator, sam.email, []models.Role{models.RoleReviewer}, []string{"support"}))
		ben.approves(request).is(303)
		request = s.checked(request, api.StatusPending)
		testenv.Equal(t, request.Code, api.CodeTargetChanged)
		testenv.Equal(t, request.Summary, "Give sam@example.com the groups finance and legal")
		testenv.Equal(t, s.personAt(sam.email).Groups, []string{"support"})

		ben.approves(request).is(303)
		var workers sync.WaitGroup
		failures := make([]error, 4)
		for i := range failures {
			workers.Go(func() { failures[i] = s.Requests.Process(ctx, request.ID) })
		}
		workers.Wait()
		testenv.Must(t, errors.Join(failures...))
		testenv.Equal(t, s.personAt(sam.email).Groups, []string{"finance", "legal", "support"})
		testenv.Equal(t, strings.Count(s.auditLog(), "person.access_changed"), 2)

		request = ann.browser.asks("/admin/people", invitationOf("nora"))
		_, err := s.Directory.AddPerson(ctx, operator, auth.NewPerson{Email: "nora@example.com", Roles: []models.Role{models.RoleAuditor}})
		testenv.Must(t, err)
		testenv.Contains(t, s.checked(request, api.StatusDenied).Detail, "already has an account")

		request = ann.browser.asks("/admin/people", invitationOf("omar"))
		_, err = s.Directory.Disable(ctx, operator, ann.email)
		testenv.Must(t, err)
		ben.approves(request).is(303)
		testenv.Contains(t, s.checked(request, api.StatusDenied).Detail, "no longer an active admin")
		testenv.Equal(t, s.count("people", "email = 'omar@example.com'"), 0)
		s.verifies()
	})
}

func TestARequestExpiresAndDoesNotOutliveARestore(t *testing.T) {
	t.Parallel()
	s := newSite(t, dbtest.SQLite(t), nil)
	ann, ben := s.addPerson("ann", models.RoleAdmin).browser, s.addPerson("ben", models.RoleAdmin).browser
	late := ann.asks("/admin/people", invitationOf("late"))
	dbtest.Exec(t, s.db, "UPDATE actions SET review_by = 1")
	ben.approves(late).is(409)
	s.checked(late, api.StatusExpired)

	cleared := ann.asks("/admin/people", invitationOf("cleared"))
	ben.seconds(cleared)
	open := ann.asks("/admin/people", invitationOf("open"))
	quarantined, err := s.Admin.Quarantine(t.Context())
	testenv.Must(t, err)
	testenv.Equal(t, len(quarantined.Pending)+len(quarantined.Unknown), 0)
	s.checked(open, api.StatusDenied)
	ann.submit("/actions/"+cleared.ID+"/collect", nil).is(422, "restored from a backup")
	s.verifies()
}

// joins has an admin's invitation approved, and uses its link as the admin could.
func (v visitor) joins(approver visitor, invitation url.Values) visitor {
	v.site.t.Helper()
	request := v.asks("/admin/people", invitation)
	approver.seconds(request)
	return v.site.signedIn(v.site.stranger().submit(v.collects(request), choosePassword()))
}

// awaitsTwo returns a payment that waits for support and finance.
func (s *site) awaitsTwo(onBehalfOf string) *models.Action {
	s.t.Helper()
	body := `{"tool": "pay", "on_behalf_of": "` + onBehalfOf + `", "arguments": {"amount": ` + strconv.FormatInt(5000+s.count("actions", "1 = 1"), 10) + `}}`
	s.bearer(s.key).post("/v1/actions?wait=60&until=pending", body)
	payment, err := models.Find[models.Action](s.db.Read(s.t.Context()).Where("tool = 'pay' AND status = 'pending'").Order("id DESC"))
	testenv.Must(s.t, err)
	return payment
}

func TestAnAccountCountsAsTheAdminWhoSawItsLinkUntilSomeoneElseConfirmsIt(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		ann, ben := s.addPerson("ann", models.RoleAdmin).browser, s.addPerson("ben", models.RoleAdmin).browser
		testenv.Must(t, s.Directory.SetAccess(t.Context(), auth.Operator(), "ann@example.com", models.Roles(), []string{"support"}))
		nora := ann.joins(ben, url.Values{"email": {"nora@example.com"}, "role": {"admin", "reviewer"}, "groups": {"finance"}})
		confirmation := s.lastRequest()
		ann.get("/admin/people").is(200, "Unconfirmed", "nora@example.com (seen by ann@example.com)")
		nora.get("/account").is(200, "Your account is waiting to be confirmed")
		ann.approves(confirmation).is(403, "whose link you saw")
		nora.approves(confirmation).is(403)

		// Neither order of the two makes two people, and nor does a third account that came by way of either.
		first, second := s.awaitsTwo(""), s.awaitsTwo("")
		ann.approves(first).is(303)
		nora.approves(first).is(403, "nora@example.com counts as ann@example.com")
		nora.approves(second).is(303)
		ann.approves(second).is(403, "nora@example.com counts as ann@example.com")
		nora.joins(ben, invitationOf("omar")).approves(first).is(403, "cannot be told apart")
		nora.approves(s.awaitsTwo("ann@example.com")).is(403, "counts as ann@example.com", "as its requester")
		nora.approves(ann.asks("/admin/people", invitationOf("pia"))).is(403, "counts as ann@example.com")
		ann.approves(nora.asks("/admin/people", invitationOf("quin"))).is(403)

		ben.get("/actions/"+confirmation.ID).is(200, "Confirm that nora@example.com chose their own password", "shown to ann@example.com")
		ben.seconds(confirmation)
		nora.approves(first).is(303)
		testenv.Eventually(t, "it is paid", func() bool { return s.count("actions", "tool = 'pay' AND status = 'succeeded'") == 1 })
		s.verifies()
	})
}

func TestDisablingTheOtherAdminsDoesNotMakeASeenLinkASecondPerson(t *testing.T) {
	t.Parallel()
	s := newSite(t, dbtest.SQLite(t), nil)
	ann, ben := s.addPerson("ann", models.RoleAdmin).browser, s.addPerson("ben", models.RoleAdmin).browser
	nora := ann.joins(ben, invitationOf("nora"))
	confirmation, noraPage := s.lastRequest(), s.pagePath("nora@example.com")
	_, err := s.Actions.Cancel(t.Context(), auth.Operator(), confirmation.ID)
	testenv.Must(t, err)
	ann.follow(ann.submit(noraPage+"/confirm", nil)).is(200, "The request has been made")
	ann.submit(s.pagePath("ben@example.com")+"/disable", nil).is(303)

	ann.submit("/admin/people", invitationOf("omar")).is(422, "no one else who has signed in")
	testenv.Equal(t, len(s.checked(s.lastRequest(), api.StatusPending).Terms.Deciders), 0)
	_, err = s.Directory.Confirm(t.Context(), auth.Operator(), "nora@example.com")
	testenv.Must(t, err)
	s.checked(s.lastRequest(), api.StatusDenied)
	ann.submit(noraPage+"/confirm", nil).is(422, "nothing to confirm")
	nora.seconds(ann.asks("/admin/people", invitationOf("omar")))
}

func TestRejectingAConfirmationTakesTheAccountBack(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		ann, ben := s.addPerson("ann", models.RoleAdmin).browser, s.addPerson("ben", models.RoleAdmin).browser
		nora := ann.joins(ben, invitationOf("nora"))
		confirmation, payment := s.lastRequest(), s.awaitsTwo("")
		nora.approves(payment).is(303)
		ben.submit("/actions/"+confirmation.ID+"/votes", url.Values{"vote": {"reject"}, "review_digest": {confirmation.ReviewDigest}, "comment": {"Not her"}}).is(303)
		testenv.Eventually(t, "the rejection has its effect", func() bool { return s.count("actions", "status = 'rejected' AND due_at = 0") == 1 })
		nora.get("/account").is(303)
		testenv.Equal(t, s.count("people", "email = 'nora@example.com' AND password_hash = ''"), 1)
		s.addPerson("sam", models.RoleReviewer, "support").browser.approves(payment).is(303)
		testenv.Equal(t, s.count("actions", "tool = 'pay' AND status = 'pending'"), 1)
		s.verifies()
	})
}

func TestAdminsHearOfARotatedKeyAndOfAServersNewFile(t *testing.T) {
	t.Parallel()
	s := newSite(t, dbtest.SQLite(t), nil)
	ann, ben := s.addPerson("ann", models.RoleAdmin).browser, s.addPerson("ben", models.RoleAdmin).browser
	ann.submit("/admin/agents/rotate?agent=bot", url.Values{"agent": {"bot"}}).is(303)
	file, err := policy.Load([]byte("version: 1"))
	testenv.Must(t, err)
	_, err = s.Admin.Reload(t.Context(), admin.Reading{File: file})
	testenv.Must(t, err)
	ben.get("/admin").is(200, "ann@example.com made a new key for the agent bot", "A server published its file as the policy")
}

func TestOnlyTheLinkThatEndsSetUpNeedsNoConfirming(t *testing.T) {
	t.Parallel()
	s := newSite(t, dbtest.SQLite(t), nil)
	ann := s.addPerson("ann", models.RoleAdmin).browser
	invite := func(name string) string {
		return strings.TrimPrefix(shownSecret.FindStringSubmatch(ann.follow(ann.submit("/admin/people", invitationOf(name))).body)[1], s.BaseURL)
	}
	first, second := invite("ben"), invite("cleo")
	ben := s.signedIn(s.stranger().submit(first, choosePassword()))
	testenv.Equal(t, s.count("actions", "1 = 1"), 0)
	s.signedIn(s.stranger().submit(second, choosePassword()))
	ben.get("/").is(200, "Confirm that cleo@example.com chose their own password")
	ben.seconds(s.lastRequest())
	testenv.Lacks(t, ann.get("/admin/people").is(200).body, "Unconfirmed")
	s.verifies()
}

func TestALinkThatCanNoLongerBeMadeIsNotOffered(t *testing.T) {
	t.Parallel()
	s := newSite(t, dbtest.SQLite(t), nil)
	ann, ben := s.addPerson("ann", models.RoleAdmin).browser, s.addPerson("ben", models.RoleAdmin).browser
	ben.seconds(ann.asks("/admin/people", invitationOf("nora")))
	ann.get("/admin/people").is(200, "Collect the link")
	ann.submit(s.pagePath("nora@example.com")+"/disable", nil).is(303)
	testenv.Lacks(t, ann.get("/admin/people").is(200).body, "Collect the link")
}

func TestAgentsCannotReachRequestsAndNoFigureCountsThem(t *testing.T) {
	t.Parallel()
	s := newSite(t, dbtest.SQLite(t), nil)
	ann, ben := s.addPerson("ann", models.RoleAdmin).browser, s.addPerson("ben", models.RoleAdmin).browser
	request, agent := ann.asks("/admin/people", invitationOf("nora")), s.bearer(s.key)
	agent.post("/v1/actions", `{"tool": "`+request.Tool+`", "arguments": `+string(request.Arguments)+`}`).refused(422, api.ProblemInvalidRequest, "admins' requests")
	agent.get("/v1/actions/" + request.ID).is(404)
	agent.post("/v1/actions/"+request.ID+"/cancel", "").is(404)
	testenv.Lacks(t, agent.get("/v1/actions").is(200).body+agent.get("/v1/tools").is(200).body, request.ID, models.RequestPrefix)
	ann.submit("/admin/agents", url.Values{"name": {models.RequestAgent}, "profile": {"support"}}).is(422, "not a valid agent name")

	ben.seconds(request)
	s.now(s.propose("look", "{}"), api.StatusSucceeded)
	insights, err := s.config.Reports.Insights(t.Context(), auth.Operator(), "", time.UTC)
	testenv.Must(t, err)
	testenv.Equal(t, []int{insights.Whole.Count, insights.Whole.Reviewed, len(insights.Whole.Decisions)}, []int{1, 0, 0})
	same, err := policy.Load([]byte(testPolicy))
	testenv.Must(t, err)
	_, _, err = s.Admin.ReplayUpTo(t.Context(), same, request.ID, replay.Times{})
	testenv.Contains(t, err.Error(), "no policy applies")
	report, err := s.Admin.Replay(t.Context(), same, time.Hour, replay.Times{})
	testenv.Must(t, err)
	testenv.Equal(t, report.Actions, 1)
}

var mailedLink = regexp.MustCompile(`/invitations/\w+`)

func TestWithMailALinkGoesToItsPersonAndAdminsHearOfTheCommandLine(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		ctx, server := t.Context(), notifytest.NewMailServer(t, "off")
		ann, ben := s.addPerson("ann", models.RoleAdmin).browser, s.addPerson("ben", models.RoleAdmin).browser
		request := ann.asks("/admin/people", invitationOf("nora"))
		s.publish(testPolicy + "notifications: {channels: {mail: " + server.Channel() + "}, routes: [{channel: mail}]}\n")
		request = s.checked(request, api.StatusPending)
		testenv.Contains(t, request.Summary, "mail them the link")
		post := notifier.New(s.Store, notify.NewSender(s.BaseURL, nil), notifier.Pace{Retry: []time.Duration{time.Hour}}, s.Log)
		deliver := func(want ...string) (mails map[string]notifytest.Mail) {
			t.Helper()
			testenv.Must(t, errors.Join(s.Store.Audit.Seal(ctx), post.Gather(ctx), post.Flush(ctx)))
			mails = map[string]notifytest.Mail{}
			for _, mail := range server.Take() {
				if !strings.Contains(mail.Text, "A server published") { // That is how mail came to be set up.
					mails[strings.TrimSuffix(mail.To[0], "@example.com")] = mail
				}
			}
			testenv.Equal(t, slices.Sorted(maps.Keys(mails)), want)
			return mails
		}
		testenv.Contains(t, deliver("ben")["ben"].Text, "Invite nora@example.com", "asked for by ann@example.com")

		ben.seconds(request)
		ann.submit("/actions/"+request.ID+"/collect", nil).is(422, "nothing to collect")
		mail := deliver("nora")["nora"]
		link := mailedLink.FindString(mail.Text)
		testenv.Contains(t, mail.HTML, s.BaseURL+link)
		s.signedIn(s.stranger().submit(link, choosePassword())).get("/account").is(200)

		// A link that is still to be sent ends with its account.
		ben.seconds(ann.asks(s.pagePath("nora@example.com")+"/reset", nil))
		ann.submit(s.pagePath("nora@example.com")+"/disable", nil).is(303)
		deliver()

		_, err := s.Directory.Enable(ctx, auth.Operator(), "nora@example.com")
		testenv.Must(t, err)
		testenv.Contains(t, deliver("ann", "ben")["ann"].Text, "The command line enabled nora@example.com, with no second person.")
		testenv.Lacks(t, ann.get("/admin").is(200, "The command line enabled nora@example.com").body, "added ann@example.com")
		ann.get("/admin/notifications").is(200, "Never tested")
		s.verifies()
	})
}

func TestAFailedMailAboutAPasskeyIsListedAsThat(t *testing.T) {
	t.Parallel()
	s := newSite(t, dbtest.SQLite(t), nil).onLocalhost()
	ann := s.addPerson("ann", models.RoleAdmin).browser
	// The sender is given no password for this server.
	s.publish(testPolicy + "notifications: {channels: {mail: " + notifytest.NewMailServer(t, "starttls").Channel() + "}, routes: [{channel: mail}]}\n")
	ann.addPasskey()
	sender := notify.NewSender(s.BaseURL, func(string) (string, bool) { return "", false })
	post := notifier.New(s.Store, sender, notifier.Pace{Retry: []time.Duration{time.Hour}}, s.Log)
	testenv.Must(t, errors.Join(s.Store.Audit.Seal(t.Context()), post.Gather(t.Context()), post.Flush(t.Context())))
	testenv.Lacks(t, ann.get("/admin/notifications").is(200, "Notice of a new passkey", "to ann@example.com").body, "Alert for admins")
}

func TestAnApprovedUnlinkFreesTheAccountAndVoidsItsApprovals(t *testing.T) {
	t.Parallel()
	s, _ := newStandInSite(t, dbtest.SQLite(t), nil)
	ann, ben := s.addPerson("ann", models.RoleAdmin).browser, s.addPerson("ben", models.RoleAdmin).browser
	said, action := claims{"email": "sam@example.com", "groups": inSupport}, s.propose("pay", `{"amount": 5000}`)
	sam := s.enter("old", said)
	sam.submit("/actions/"+action.ID+"/votes", ballotForm(api.Approve, action)).is(303)

	request := ann.asks(s.pagePath("sam@example.com")+"/unlink", nil)
	sam.get("/account").is(200)
	s.arrive("new", said).turnedAway(403, "another identity")
	s.awaitApprovals(action, 1)

	ben.seconds(request)
	sam.get("/account").is(303)
	s.awaitApprovals(action, 0)
	s.enter("new", said).submit("/actions/"+action.ID+"/votes", ballotForm(api.Approve, action)).is(303)
	s.awaitApprovals(action, 1)
	ben.get("/actions/"+action.ID+"/evidence").is(200, "their account was disabled, reset or unlinked")
	s.verifies()
}
