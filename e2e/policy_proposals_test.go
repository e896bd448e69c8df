package e2e

import (
	"net/url"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/client"
	"github.com/twokey/twokey/internal/testenv"
)

func TestAPolicyIsProposedApprovedAndOutlastsARestart(t *testing.T) {
	t.Parallel()
	axe, browser, r := axeSource(t), openChromium(t), embedded(t).start()
	adasAddress := r.addPerson("ada", "--role", "admin")
	ada, bo := browser.signIn(r.server.URL, adasAddress), browser.signIn(r.server.URL, r.addPerson("bo", "--role", "admin"))
	_, err := r.agent.Cancel(t.Context(), r.propose(refund("refund_order", r.newOrder(), 250)).ID)
	testenv.Must(t, err)
	milder := strings.Replace(r.policyText(), "amount <= 100", "amount <= 300", 1)
	upload := func(text string) {
		r.putFile("next.yaml", text)
		ada.do(chromedp.SetUploadFiles("#propose [name=file]", []string{filepath.Join(r.Dir, "next.yaml")}))
		ada.click("#propose button")
	}

	ada.open(r.server.URL + "/admin/policy")
	ada.fill("#propose [name=note]", "Support asked for this.")
	upload("version: 1\nrulez: []\n")
	ada.sees("#fault", `line 2: unknown key "rulez"`)
	upload(milder)
	ada.sees("#why-not", "someone else must approve")
	uploaded := path.Base(evaluate[string](ada, "location.pathname"))

	// Meanwhile a job proposes a freeze, which is approved first.
	r.Env = append(r.Env, "TWOKEY_URL="+r.server.URL, "TWOKEY_TOKEN="+r.twokey("user", "token", adasAddress))
	r.putFile("freeze.yaml", r.policyText()+freezeRule)
	job := make(chan ending, 1)
	go func() { job <- r.runPolicy("propose", "freeze.yaml", "--commit", "4f2a9c1", "--wait") }()
	var freeze api.Action
	reader := r.clientOf(adasAddress)
	testenv.Eventually(t, "the job has proposed", func() bool {
		page, err := reader.List(t.Context(), client.ListOptions{})
		testenv.Must(t, err)
		freeze = page.Items[0]
		return freeze.ID != uploaded
	})
	bo.open(freeze.ReviewURL)
	bo.sees(".patch-line.added", "name: freeze")
	bo.sees("#card", "4f2a9c1")
	bo.click("#approve")
	(<-job).prints(t, 0, `freeze.yaml waits for a second person: `+freeze.ReviewURL+`\nfreeze.yaml is published\.\n`)
	r.runPolicy("propose", "freeze.yaml").prints(t, 0, `freeze.yaml is in force already\.\n`)

	ada.sees("#changes", "Another policy was published in the meantime")
	testenv.True(t, r.frozen(r.server))
	bo.open(r.server.URL + "/actions/" + uploaded)
	bo.sees("#card", "Support asked for this.")
	bo.sees(".replay", "1, worth $250.00")
	testenv.Equal(t, bo.texts("#card-facts .patch-line:not(.kept) code"), []string{
		"when: amount <= 100", "when: amount <= 300", strings.TrimSpace(freezeRule),
	})
	bo.audit(axe)
	bo.click("#approve")
	ada.sees("#card-header", "Succeeded")

	r.reloadPolicy("the approved policy stays")
	r.writePolicy(r.policyText() + "# A comment is no news.\n")
	r.reloadPolicy("the approved policy stays")
	testenv.Must(t, r.server.Stop())
	r.boot()
	testenv.Equal(t, r.propose(refund("refund_order", r.newOrder(), 260)).Status, api.StatusSucceeded)
	r.paid(26000)
}

func TestWhereApprovalIsRequiredAServersFileIsOnlyAProposal(t *testing.T) {
	t.Parallel()
	r := distributed(t)
	r.serverRefuses("must be optional or required", "--policy-approval", "yes")
	r.Env = append(r.Env, "TWOKEY_POLICY_APPROVAL=required")
	testenv.False(t, r.frozen(r.start().server)) // The first policy needs no one.
	first := r.policyText()

	r.writePolicy(first + freezeRule)
	r.reloadPolicy("twokey policy publish FILE")
	email := r.addPerson("ada", "--role", "admin")
	ada := newFormUser(t).submit(r.server.URL+"/signin", url.Values{"email": {email}, "password": {password}})
	card := regexp.MustCompile(`review=(\S+)`).FindStringSubmatch(r.reloadPolicy("/actions/"))[1]
	other := r.startServer()
	testenv.Contains(t, other.Output(), "not proposed again")
	testenv.False(t, r.frozen(other))
	testenv.Contains(t, r.doctor(false), "warning policy twokey.yaml is valid, but is not in force until it is approved")

	proposal, err := r.clientOf(email).Get(t.Context(), path.Base(card))
	testenv.Must(t, err)
	ada.approve(proposal)
	proposal, err = r.clientOf(email).Wait(t.Context(), proposal.ID)
	testenv.Must(t, err)
	testenv.Equal(t, proposal.Status, api.StatusSucceeded)
	testenv.True(t, r.frozen(other))

	r.putFile("first.yaml", first)
	r.runPolicy("publish", "first.yaml").prints(t, 0, `first.yaml is published\.\n`)
	r.reloadPolicy("not proposed again")
	testenv.False(t, r.frozen(other))
	r.twokey("audit", "verify")
}

func TestAProposalWarnsOfAnUnsetVariableAndItsRejectionOutlastsARestart(t *testing.T) {
	t.Parallel()
	r := embedded(t)
	r.Env = append(r.Env, "RISK_TOKEN=not-to-be-shown")
	ada, bo := r.start().addPerson("ada", "--role", "admin"), r.addPerson("bo", "--role", "admin")
	newFormUser(t).submit(r.server.URL+"/signin", url.Values{"email": {ada}, "password": {password}})
	decider := newFormUser(t).submit(r.server.URL+"/signin", url.Values{"email": {bo}, "password": {password}})
	r.Env = append(r.Env, "TWOKEY_URL="+r.server.URL, "TWOKEY_TOKEN="+r.twokey("user", "token", ada))
	r.writePolicy(r.policyText() + freezeRule + `services: {risk: {url: "${RISK_URL}", headers: {Authorization: "${RISK_TOKEN}"}}}` + "\n")
	answer := r.runPolicy("propose", "twokey.yaml")
	testenv.Contains(t, answer.stderr, "twokey.yaml: warning: The server lacks RISK_URL, which the policy uses.")
	proposal, err := r.clientOf(bo).Get(t.Context(), path.Base(strings.TrimSpace(answer.stdout)))
	testenv.Must(t, err)
	decider.submit(proposal.ReviewURL+"/votes", url.Values{"vote": {"reject"}, "review_digest": {proposal.ReviewDigest}, "comment": {"No."}})

	testenv.Contains(t, r.reloadPolicy("was proposed and rejected"), "twokey policy publish FILE", proposal.ID)
	testenv.Must(t, r.server.Stop())
	testenv.Contains(t, r.boot().Output(), "was proposed and rejected")
	testenv.False(t, r.frozen(r.server))
	testenv.Contains(t, r.runProgram("twokey", "doctor").stdout, "it was rejected in "+proposal.ID)
	r.runPolicy("publish", "twokey.yaml").prints(t, 0, `twokey.yaml is published\.\n`)
	testenv.True(t, r.frozen(r.server))
}
