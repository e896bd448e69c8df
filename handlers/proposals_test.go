package handlers

import (
	"bytes"
	"html"
	"mime/multipart"
	"net/http"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/forms"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
	"github.com/twokey/twokey/policy"
)

// milderPolicy lets payments of up to $500 run unasked.
var milderPolicy = strings.Replace(testPolicy, "{name: pay, tools: [pay],", "{name: small, tools: [pay], when: amount <= 500, decision: allow}\n"+
	"  - {name: pay, tools: [pay], when: amount > 500,", 1)

func (s *site) proposePolicy(by person, source string) *api.Action {
	s.t.Helper()
	proposed, err := by.client.ProposePolicy(s.t.Context(), api.PolicyProposal{Source: source, Commit: "4f2a9c1", Note: "Fewer <b>reviews</b>"})
	testenv.Must(s.t, err)
	testenv.Equal(s.t, proposed.Action.Status, api.StatusPending)
	return proposed.Action
}

// approveProposal returns once the proposal has been published.
func (s *site) approveProposal(by person, proposal *api.Action) {
	s.t.Helper()
	by.browser.submit("/actions/"+proposal.ID+"/votes", ballotForm(api.Approve, proposal)).is(http.StatusSeeOther)
	ended, err := by.client.Wait(s.t.Context(), proposal.ID)
	testenv.Must(s.t, err)
	testenv.Equal(s.t, ended.Status, api.StatusSucceeded)
}

func (s *site) inForceIs(source string) {
	s.t.Helper()
	inForce, err := s.Store.Policy(s.t.Context())
	testenv.Must(s.t, err)
	testenv.Equal(s.t, string(inForce.Source), source)
}

func (v visitor) reads(path string) string {
	v.site.t.Helper()
	return html.UnescapeString(v.get(path).is(http.StatusOK).body)
}

func (v visitor) upload(formID, file string) response {
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	testenv.Must(v.site.t, form.WriteField(forms.IDField, formID))
	testenv.Must(v.site.t, form.WriteField("note", "What was typed"))
	part, err := form.CreateFormFile("file", "twokey.yaml")
	testenv.Must(v.site.t, err)
	_, err = part.Write([]byte(file))
	testenv.Must(v.site.t, err)
	testenv.Must(v.site.t, form.Close())
	return v.with("Content-Type", form.FormDataContentType()).post("/admin/policy", body.String())
}

func TestASecondAdminsApprovalPublishesAProposal(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		ada, bo := s.addPerson("ada", models.RoleAdmin), s.addPerson("bo", models.RoleAdmin)
		reviewer := s.addPerson("rae", models.RoleReviewer, "support")
		for _, amount := range []string{"120", "80.5", "900"} {
			s.propose("pay", `{"amount": `+amount+`}`)
		}
		proposal := s.proposePolicy(ada, milderPolicy)
		testenv.Equal(t, s.proposePolicy(ada, milderPolicy).ID, proposal.ID)
		card := "/actions/" + proposal.ID
		testenv.Contains(t, ada.browser.reads("/admin/policy"), card)
		for _, path := range []string{card, card + "/evidence"} {
			testenv.Contains(t, bo.browser.reads(path), "when: amount <= 500", "2, worth $200.50", "<dt>Reviews saved</dt><dd>2</dd>", "4f2a9c1")
			testenv.Lacks(t, bo.browser.get(path).body, "<b>reviews")
			reviewer.browser.get(path).is(http.StatusNotFound)
		}
		for _, outsider := range []visitor{reviewer.api, s.bearer(s.key)} {
			outsider.get("/v1" + card).is(http.StatusNotFound)
			testenv.Lacks(t, outsider.reads("/v1/actions"), proposal.ID)
		}
		testenv.Lacks(t, reviewer.browser.reads("/history"), proposal.ID)

		ada.browser.submit(card+"/votes", ballotForm(api.Approve, proposal)).is(http.StatusForbidden, "someone else must approve")
		s.inForceIs(testPolicy)
		s.approveProposal(bo, proposal)
		s.inForceIs(milderPolicy)
		testenv.Equal(t, s.propose("pay", `{"amount": 7}`).Status, api.StatusSucceeded)
		testenv.Lacks(t, bo.browser.reads(card+"/evidence"), "Do not trust")

		again, err := ada.client.ProposePolicy(t.Context(), api.PolicyProposal{Source: milderPolicy})
		testenv.Must(t, err)
		testenv.Equal(t, *again, api.ProposedPolicy{Version: canon.DigestBytes([]byte(milderPolicy))})
	})
}

func TestAProposalAgainstAnOlderPolicyGoesBackToReviewWithAFreshDiffAndReplay(t *testing.T) {
	t.Parallel()
	s := newSite(t, dbtest.SQLite(t), nil)
	ada, bo := s.addPerson("ada", models.RoleAdmin), s.addPerson("bo", models.RoleAdmin)
	stale := s.proposePolicy(ada, milderPolicy)
	card := "/actions/" + stale.ID
	testenv.Contains(t, bo.browser.reads(card), "No action was replayed")

	s.propose("pay", `{"amount": 42}`)
	s.approveProposal(bo, s.proposePolicy(ada, testPolicy+"  - {name: freeze, tools: [look], decision: deny}\n"))
	var fresh api.Action
	testenv.Eventually(t, "it has a second revision", func() bool {
		fresh = decode[api.Action](bo.api.get("/v1" + card))
		return fresh.Revision == 2
	})
	page := bo.browser.reads(card)
	testenv.Contains(t, page, "Another policy was published in the meantime", "1, worth $42.00")
	testenv.Equal(t, strings.Count(page, "name: freeze"), 2) // It came with the other policy, and this one would remove it.
	bo.browser.submit(card+"/votes", ballotForm(api.Approve, stale)).is(http.StatusConflict)
	s.approveProposal(bo, &fresh)
	s.inForceIs(milderPolicy)
}

func TestAReviewerWhoDecidesAProposalSeesItsDiffAndNoActionOfTheReplay(t *testing.T) {
	t.Parallel()
	s := newSite(t, dbtest.SQLite(t), nil)
	ada, reviewer := s.addPerson("ada", models.RoleAdmin), s.addPerson("rae", models.RoleReviewer, "legal")
	payment := s.propose("pay", `{"amount": 42, "to": "Quentin"}`)
	proposal := s.proposePolicy(ada, milderPolicy)
	page := reviewer.browser.reads("/actions/" + proposal.ID)
	testenv.Contains(t, page, "when: amount <= 500", "1, worth $42.00")
	testenv.Lacks(t, page+reviewer.browser.reads("/actions/"+proposal.ID+"/evidence")+reviewer.api.reads("/v1/actions/"+proposal.ID), payment.ID, "Quentin")
	s.approveProposal(reviewer, proposal)
	reviewer.browser.get("/admin/policy").is(http.StatusForbidden)
}

func TestAnUploadIsRefusedWithItsLinesOrReadAsTheParserReadsIt(t *testing.T) {
	t.Parallel()
	s := newSite(t, dbtest.SQLite(t), nil)
	ada, bo := s.addPerson("ada", models.RoleAdmin), s.addPerson("bo", models.RoleAdmin)
	const faulty = "version: 1\nrulez: []\nprofilez: {}\n"
	ada.api.post("/v1/policy/proposals", string(canon.Marshal(api.PolicyProposal{Source: faulty}))).
		refused(http.StatusUnprocessableEntity, api.ProblemInvalidRequest, `line 2: unknown key "rulez"`, `line 3: unknown key "profilez"`)
	ada.browser.upload(forms.NewID(), faulty).is(http.StatusUnprocessableEntity, "line 2: unknown key", "line 3: unknown key", "What was typed")
	ada.browser.upload(forms.NewID(), "version: 1\n# caf\xe9\n").is(http.StatusUnprocessableEntity, "line 2: this line is not valid UTF-8")
	ada.browser.upload(forms.NewID(), strings.Repeat("#\n", 1<<19)).is(http.StatusRequestEntityTooLarge, "larger than 1 MiB")
	testenv.Equal(t, len(decode[api.Page[api.Action]](ada.api.get("/v1/actions")).Items), 0)

	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(milderPolicy, "\n", "\r\n"))
	testenv.Must(t, err)
	formID, cards := forms.NewID(), map[string]bool{}
	for _, file := range []string{wide, wide, strings.ReplaceAll(milderPolicy, "\n", "\r")} {
		card := ada.browser.upload(formID, file).is(http.StatusSeeOther).header.Get("Location")
		page := bo.browser.reads(card)
		testenv.Equal(t, []int{strings.Count(page, "patch-line added"), strings.Count(page, "patch-line removed")}, []int{2, 1})
		cards[card] = true
	}
	testenv.Equal(t, len(cards), 2)

	mistyped := s.proposePolicy(ada, strings.Replace(testPolicy, "[look, pay]", "[lok, pay]", 1))
	testenv.Contains(t, bo.browser.reads("/actions/"+mistyped.ID), "Likely mistake 1 of 1", `no tool matches "lok"`)
}

func TestTheFirstAdminPublishesAloneOnlyDuringSetUp(t *testing.T) {
	t.Parallel()
	s := newSite(t, dbtest.SQLite(t), nil)
	ada := s.addPerson("ada", models.RoleAdmin)
	ada.browser.upload(forms.NewID(), milderPolicy).redirects("/admin/policy")
	s.inForceIs(milderPolicy)

	testenv.Contains(t, ada.browser.reads("/admin/policy"), "it is published at once")
	bo := s.addPerson("bo", models.RoleAdmin)
	testenv.Contains(t, ada.browser.reads("/admin/policy"), "their approval publishes it")
	caller, err := s.Directory.Bearer(t.Context(), strings.TrimPrefix(ada.api.header.Get("Authorization"), "Bearer "))
	testenv.Must(t, err)
	_, err = s.Directory.Disable(t.Context(), caller, bo.email)
	testenv.Must(t, err)
	ada.browser.upload(forms.NewID(), testPolicy).is(http.StatusUnprocessableEntity, "twokey policy publish FILE")
	s.inForceIs(milderPolicy)

	loaded, err := policy.Load([]byte(testPolicy))
	testenv.Must(t, err)
	_, err = s.Requests.PublishAlone(t.Context(), loaded)
	testenv.Must(t, err)
	s.inForceIs(testPolicy)
	testenv.Contains(t, ada.browser.reads("/admin"), "The command line published the policy "+policy.ShortVersion(loaded.Version))
}

func TestAProposalNamesTheVariablesThatMayBeUnset(t *testing.T) {
	t.Parallel()
	s := newSite(t, dbtest.SQLite(t), nil)
	ada, bo := s.addPerson("ada", models.RoleAdmin), s.addPerson("bo", models.RoleAdmin)
	proposed, err := ada.client.ProposePolicy(t.Context(), api.PolicyProposal{Source: strings.Replace(testPolicy, "${TOOL}/pay", "${BANK}/pay", 1)})
	testenv.Must(t, err)
	const warning = "The policy newly uses BANK. Check that every worker has each, since Twokey cannot tell until it is published."
	testenv.Equal(t, proposed.Warnings, []string{warning})
	testenv.Contains(t, bo.browser.reads("/actions/"+proposed.Action.ID), warning)
	testenv.Contains(t, bo.browser.reads("/history"), `<option value="(agents)"`, `<option value="(admin)"`)
}
