package app

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/slacktest"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
)

const undecided = "Nothing was decided"

func TestTwoPeopleApproveAPaymentInSlack(t *testing.T) {
	t.Parallel()
	r := newSlackRig(t, "")
	ana, fay := r.person("ana", "support").link(), r.person("fay", "finance").link()
	r.person("lee", "legal").link()
	action := r.propose("pay", `{"amount": 250, "to": "<!channel> *Bo*\nApproved"}`)

	message := r.shows(action, "Waiting for 2 approvals")
	testenv.Contains(t, message.String(), "$250.00 · Pay &lt;!channel&gt; *Bo*", "Payee\n&lt;!channel&gt;")
	testenv.Lacks(t, message.String(), "\nApproved")
	testenv.Equal(t, message.Markup(), "<"+action.ReviewURL+"|Open the card>")
	testenv.Eventually(t, "those who can approve are mentioned", func() bool {
		return slices.ContainsFunc(r.slack.Messages(), func(m slacktest.Message) bool {
			return m.Thread != "" && m.Text == "Your turn to review: <@UANA> <@UFAY>"
		})
	})

	confirmation := ana.Click(message.Button("approve"))
	testenv.Contains(t, confirmation.String(), `"amount": 250`, `*Bo*\nApproved"`, "The agent says (unverified)\nIt was asked for.", "voting as ana@example.com")
	testenv.Equal(t, confirmation.Blocks.Markup(), "")
	testenv.Equal(t, r.events("vote.cast"), 0)
	testenv.Contains(t, ana.Submit(confirmation, "Checked."), "You approved", "1 more approval, from finance")
	r.shows(action, "ana@example.com approved")
	testenv.Contains(t, ana.Click(message.Button("approve")).String(), undecided, "You have approved")
	testenv.Contains(t, fay.Submit(fay.Click(message.Button("approve")), ""), "You approved")

	testenv.Equal(t, r.shows(action, "Executed successfully").Button("approve"), "")
	testenv.Contains(t, fay.Click(message.Button("reject")).String(), undecided, "not waiting for review")
	testenv.Equal(t, []int{int(r.calls.Load()), r.events("vote.cast", `"via":"slack"`), len(r.slack.Messages())}, []int{1, 2, 2})
	testenv.Contains(t, ana.browse("/actions/"+action.ID, nil), "ana@example.com approved in Slack", "Checked.")
	testenv.Contains(t, ana.browse("/actions/"+action.ID+"/evidence", nil), "in Slack")
	_, err := r.Verifier.Verify(t.Context(), auth.Operator(), nil, nil)
	testenv.Must(t, err)

	_, err = r.Admin.Erase(t.Context(), auth.Operator(), action.ID)
	testenv.Must(t, err)
	testenv.Lacks(t, r.shows(action, "have been erased").String(), "Bo", "250")
}

func TestAStaleRepeatedOrForeignClickDecidesNothing(t *testing.T) {
	t.Parallel()
	r := newSlackRig(t, "")
	ana, sam, lee := r.person("ana", "support").link(), r.person("sam", "support").link(), r.person("lee", "legal").link()
	action, consoleOnly := r.propose("pay", `{"amount": 250}`), r.propose("pay", `{"amount": 2000}`)
	approve := r.approveButton(action)
	confirmation := ana.Click(approve)

	for cause, user := range map[string]slacktest.User{
		"not linked": r.slack.User(slacktest.Workspace, "UNEW"), "another workspace": r.slack.User("TOTHER", "UANA"), "not yours to see": lee.User,
	} {
		refusal := user.Click(approve).String()
		testenv.Contains(t, refusal, undecided, cause)
		testenv.Lacks(t, refusal, "250")
		testenv.Contains(t, user.Submit(confirmation, ""), undecided, cause)
	}
	testenv.Contains(t, sam.Submit(confirmation, ""), undecided, "not yours")
	for value, cause := range map[string]string{
		"{": "did not make", strings.Replace(approve, `"approve"`, `"grant"`, 1): "did not make",
		strings.Replace(approve, action.ID, "act_\\u0000", 1):                                                          "no such action",
		strings.NewReplacer(action.ID, consoleOnly.ID, action.ReviewDigest, consoleOnly.ReviewDigest).Replace(approve): "does not let this action be decided in Slack",
	} {
		testenv.Contains(t, ana.Click(value).String(), undecided, cause)
	}
	altered := confirmation
	altered.Metadata = strings.Replace(confirmation.Metadata, `"approve"`, `"reject"`, 1)
	testenv.Contains(t, ana.Submit(altered, "No."), undecided)
	fromSlack := auth.Caller{Person: ana.caller().Person, Via: models.CredentialSlack}
	_, err := r.Actions.Vote(t.Context(), fromSlack, consoleOnly.ID, api.Ballot{Vote: api.Approve, ReviewDigest: consoleOnly.ReviewDigest})
	testenv.Equal(t, api.ProblemCodeOf(err), api.ProblemForbidden)
	testenv.Equal(t, r.events("vote.cast"), 0)

	// A second delivery must not bring back an approval that was withdrawn.
	testenv.Contains(t, ana.Submit(confirmation, ""), "You approved")
	testenv.Contains(t, ana.Submit(confirmation, ""), undecided, "You have approved")
	_, err = r.Actions.Withdraw(t.Context(), ana.caller(), action.ID)
	testenv.Must(t, err)
	testenv.Contains(t, ana.Submit(confirmation, ""), undecided, "already used")

	open := ana.Click(approve)
	_, err = r.Actions.Edit(t.Context(), sam.caller(), action.ID, api.Edit{Arguments: jsontext.Value(`{"amount": 200}`), ReviewDigest: action.ReviewDigest, Comment: "Less."})
	testenv.Must(t, err)
	edited := r.shows(action, "$200.00")
	testenv.Contains(t, ana.Submit(open, ""), undecided, "has changed")
	testenv.Contains(t, ana.Click(approve).String(), undecided, "has changed")
	testenv.Equal(t, r.events("vote.cast"), 1)

	rejection := ana.Click(edited.Button("reject"))
	testenv.Contains(t, rejection.String(), `"amount": 200`, "Edited by sam@example.com", `"amount": 250`, "Less.")
	testenv.Equal(t, ana.Submit(rejection, " "), "Say why you reject it.")
	testenv.Contains(t, ana.Submit(rejection, "Not ours."), "You rejected")
	testenv.Contains(t, r.becomes(action, api.StatusRejected).Message, "Not ours.")
	r.shows(action, "Rejected by ana@example.com: Not ours.")
	testenv.Equal(t, []int{int(r.calls.Load()), len(r.messagesOf(consoleOnly))}, []int{0, 0})
}

func TestWhatSlackCannotShowWholeGetsOnlyTheLink(t *testing.T) {
	t.Parallel()
	r := newSlackRig(t, "")
	ana := r.person("ana", "support").link()
	longest := r.propose("pay", fmt.Sprintf(`{"amount": 1, "memo": %q}`, strings.Repeat("é", 2900)))
	approve := r.approveButton(longest)
	testenv.Contains(t, ana.Click(approve).String(), strings.Repeat("é", 2900))
	r.propose("pay", `{"amount": 5, "to": "private"}`)

	linkOnly := map[*api.Action]string{
		r.propose("charge", `{"card": "private"}`):                                                     "sensitive arguments",
		r.propose("pay", fmt.Sprintf(`{"amount": 2, "memo": "private%s"}`, strings.Repeat("x", 3000))): "too long",
		r.propose("pay", fmt.Sprintf(`{"amount": 3, "to": "private%s"}`, strings.Repeat("&", 500))):    "too long",
		r.propose("pay", `{"amount": 4, "to": "private\u202e"}`):                                       "cannot be seen",
		r.propose("pay", `{"amount": 5.0, "to": "private"}`):                                           "may repeat",
	}
	for action, cause := range linkOnly {
		message := r.shows(action, cause)
		testenv.Equal(t, message.Button("approve"), "")
		refusal := ana.Click(strings.NewReplacer(longest.ID, action.ID, longest.ReviewDigest, action.ReviewDigest).Replace(approve)).String()
		testenv.Contains(t, refusal, undecided, cause, action.ReviewURL)
		testenv.Lacks(t, message.String()+refusal, "private")
	}
}

func TestAChangedTargetIsShownInSlackBeforeAndAfter(t *testing.T) {
	t.Parallel()
	r := newSlackRig(t, "")
	ana := r.person("ana", "support").link()
	action := r.propose("refund", `{}`)
	r.orderVersion.Store(1)
	testenv.Contains(t, ana.Submit(ana.Click(r.approveButton(action)), ""), "You approved")

	again := ana.Click(r.shows(action, "needs review again").Button("approve"))
	testenv.Contains(t, again.String(), "The order was:\n{\n  \"version\": 0", "It is now:\n{\n  \"version\": 1")
	r.orderVersion.Store(2)
	testenv.Contains(t, ana.Submit(again, ""), "You approved")
	r.shows(action, "changed more than once")
	testenv.Equal(t, r.calls.Load(), 0)
}

func TestSlackCallsOnEachStepInTurnAndShowsNotesOnlyToVoters(t *testing.T) {
	t.Parallel()
	r := newSlackRig(t, "")
	r.publish(slackPolicy + `  - {name: steps, tools: [refund], decision: ask, approvers: [{group: support}, {group: finance}], in_order: true, slack: true}
  - {name: late, tools: [pay], decision: ask, approvers: [{group: legal}], escalate: {after: 1s, to: managers}, slack: true}
`)
	ana, fay := r.person("ana", "support").link(), r.person("fay", "finance").link()
	r.person("max", "managers").link()
	mentioned := func(user string) {
		testenv.Eventually(t, user+" is mentioned alone", func() bool {
			return slices.ContainsFunc(r.slack.Messages(), func(m slacktest.Message) bool { return m.Text == "Your turn to review: <@"+user+">" })
		})
	}
	action := r.propose("refund", `{}`)
	approve := r.approveButton(action)
	mentioned("UANA")
	testenv.Contains(t, fay.Click(approve).String(), undecided)
	_, err := r.Actions.AddNote(t.Context(), ana.caller(), action.ID, api.NewNote{Text: "Mind the postage."}, "")
	testenv.Must(t, err)
	testenv.Contains(t, ana.Submit(ana.Click(approve), ""), "You approved")
	mentioned("UFAY")
	testenv.Contains(t, fay.Click(approve).String(), "From ana@example.com, note: Mind the postage.")
	testenv.Lacks(t, r.shows(action, "ana@example.com approved").String(), "postage")

	r.propose("pay", `{"amount": 5}`)
	testenv.Eventually(t, "the escalation is mentioned", func() bool { return strings.Contains(fmt.Sprint(r.slack.Messages()), "<@UMAX>") })
}

func TestALaterPolicyCanOnlyTakeSlackAway(t *testing.T) {
	t.Parallel()
	r := newSlackRig(t, "")
	ana, fay := r.person("ana", "support").link(), r.person("fay", "finance").link()
	action := r.propose("pay", `{"amount": 250}`)
	approve := r.approveButton(action)
	testenv.Contains(t, ana.Submit(ana.Click(approve), ""), "You approved")
	open := fay.Click(approve)

	r.publish(strings.Replace(slackPolicy, "slack: true", "slack: false", 1))
	r.shows(action, "does not let this action be decided in Slack")
	testenv.Equal(t, r.events("vote.withdrawn", "slack_not_allowed"), 1)
	testenv.Contains(t, ana.browse("/actions/"+action.ID, nil), "from Slack, which the policy no longer allows")

	r.publish(slackPolicy)
	testenv.Eventually(t, "the action is checked again", func() bool { return r.events("action.reassessed") == 2 })
	testenv.Contains(t, fay.Submit(open, ""), undecided, "does not let")
	testenv.Equal(t, r.becomes(action, api.StatusPending).Approvals.Given, 0)
}

func TestLinkingSlackNeedsBothAccountsInOneHand(t *testing.T) {
	t.Parallel()
	r := newSlackRig(t, "")
	ana, eve := r.person("ana", "support"), r.person("eve", "support")
	const wrong = "not the code that Slack answered with"
	testenv.Contains(t, ana.Command("help"), r.BaseURL+"/account")
	testenv.Contains(t, ana.Command("link GUESS"), "That code is wrong")

	// Ana's first code reaches Eve, and Eve's is sent to Ana. Neither can finish with the answer that she gets.
	command := ana.begin()
	testenv.Contains(t, r.slack.User("TOTHER", "UANA").Command(command), "another workspace")
	testenv.Contains(t, eve.finish(eve.Command(command)), wrong)
	testenv.Contains(t, ana.Command(command), "already used")
	answer := ana.Command(eve.begin())
	testenv.Contains(t, answer, "to eve@example.com")
	testenv.Contains(t, ana.finish(answer), wrong)

	elsewhere := ana
	var err error
	elsewhere.session, err = r.Directory.SignIn(t.Context(), ana.email, slackPassword, "test")
	testenv.Must(t, err)
	own := ana.Command(ana.begin())
	testenv.Contains(t, elsewhere.finish(own), wrong)
	testenv.Equal(t, r.events("person.slack_linked"), 0)

	testenv.Contains(t, ana.finish(own), "Linked your Slack account.", "Member UANA of workspace THOME")
	testenv.Equal(t, r.events("person.slack_linked", `"slack_user":"UANA"`, `"slack_workspace":"THOME"`, "person:ana@example.com"), 1)
	testenv.Contains(t, eve.finish(answer), "linked already")
	testenv.Contains(t, ana.Command(eve.begin()), "linked already")
	testenv.Contains(t, ana.browse("/account/slack", url.Values{}), "Unlink it first")

	command = eve.begin()
	testenv.Must(t, r.DB.Write(t.Context(), func(tx *models.Tx) error {
		now, _ := tx.Now()
		return tx.Exec("UPDATE credentials SET created_at = created_at - ?, expires_at = CASE kind WHEN 'slack_offer' THEN ? ELSE expires_at END",
			(auth.FreshSession * 2).Microseconds(), now).Error
	}))
	testenv.Contains(t, eve.Command(command), "has expired")
	testenv.Contains(t, eve.browse("/account/slack", url.Values{}), "Sign in again first")
}

func TestASlackLinkEndsWithItsAccountAndARestoreSuspendsIt(t *testing.T) {
	t.Parallel()
	r := newSlackRig(t, "")
	ctx, operator := t.Context(), auth.Operator()
	approve := r.approveButton(r.propose("pay", `{"amount": 5}`))
	for name, end := range map[string]func(member) (any, error){
		"unlinks":  func(m member) (any, error) { return m.browse("/account/slack/unlink", url.Values{}), nil },
		"disabled": func(m member) (any, error) { return r.Directory.Disable(ctx, operator, m.email) },
		"reset":    func(m member) (any, error) { return r.Directory.Reset(ctx, operator, m.email) },
		"password": func(m member) (any, error) {
			return r.Directory.ChangePassword(ctx, m.caller(), slackPassword, auth.NewPassword{Text: "another long one"}, "test")
		},
	} {
		m := r.person(name, "support").link()
		open := m.Click(approve)
		_, err := end(m)
		testenv.Must(t, err)
		testenv.Contains(t, m.Submit(open, ""), undecided, "not linked")
		testenv.Equal(t, r.events("person.slack_unlinked", m.email), 1)
	}

	ana := r.person("ana", "support").link()
	testenv.Must(t, r.DB.Write(ctx, auth.SuspendCredentials))
	testenv.Contains(t, ana.Click(approve).String(), undecided, "restored from a backup")
	suspended, err := r.Directory.Suspended(ctx, operator)
	testenv.Must(t, err)
	testenv.Equal(t, []int{len(suspended.SlackLinks), len(suspended.Tokens)}, []int{1, 0})
	_, err = r.Directory.Reinstate(ctx, operator)
	testenv.Must(t, err)
	testenv.Contains(t, ana.Click(approve).String(), "Approve this action?")
}

func TestSlackBeingDownDelaysNoDecisionAndTheChannelCatchesUp(t *testing.T) {
	t.Parallel()
	r := newSlackRig(t, "")
	ana := r.person("ana", "support").link()
	decided := r.propose("pay", `{"amount": 5}`)
	r.approveButton(decided)

	r.slack.SetDown(true)
	r.slack.Drop()
	_, err := r.Actions.Vote(t.Context(), ana.caller(), decided.ID, api.Ballot{Vote: api.Approve, ReviewDigest: decided.ReviewDigest})
	testenv.Must(t, err)
	r.becomes(decided, api.StatusSucceeded)
	waiting := r.propose("pay", `{"amount": 6}`)
	r.slack.Fail("chat.update", "ratelimited")
	r.slack.SetDown(false)

	r.shows(decided, "Executed successfully")
	approve := r.approveButton(waiting)
	r.slack.Fail("chat.update", "msg_blocks_too_long")
	testenv.Contains(t, ana.Submit(ana.Click(approve), ""), "You approved")
	testenv.Eventually(t, "the message has no buttons", func() bool { return r.messagesOf(waiting)[0].Blocks.Button("approve") == "" })
}

func TestTwoServersPostOnceAndASlowVoteIsAcknowledgedFirst(t *testing.T) {
	t.Parallel()
	r := newSlackRig(t, testenv.MigratedPostgresURL(t))
	ana := r.person("ana", "support").link()
	first := r.propose("pay", `{"amount": 5}`)
	confirmation := ana.Click(r.approveButton(first))
	other, _ := r.start(r.settings)
	r.slack.AwaitSockets(2)

	// Both servers get the same submission, and are kept from the database until they have acknowledged.
	var deliveries sync.WaitGroup
	results := make([]string, 4)
	testenv.Must(t, r.DB.Write(t.Context(), func(tx *models.Tx) error {
		tx.Lock("people")
		_, err := tx.Now()
		for i := range results {
			deliveries.Go(func() { results[i] = ana.Submit(confirmation, "") })
		}
		testenv.Eventually(t, "a submission is acknowledged", r.slack.Interim)
		return err
	}))
	deliveries.Wait()
	testenv.Equal(t, strings.Count(strings.Join(results, "\n"), "You approved"), 1)
	r.shows(first, "Executed successfully")
	second := r.propose("pay", `{"amount": 6}`)
	approve := r.approveButton(second)

	r.stop()
	r.Server = other
	r.slack.AwaitSockets(1)
	testenv.Contains(t, ana.Submit(ana.Click(approve), ""), "You approved")
	r.shows(second, "Executed successfully")
	testenv.Equal(t, []int{len(r.messagesOf(first)), len(r.messagesOf(second)), r.events("vote.cast"), int(r.calls.Load())}, []int{1, 1, 2, 2})
}

func TestTheDoctorTriesBothSlackTokensAndQuotesNeither(t *testing.T) {
	t.Parallel()
	standIn := slacktest.Start(t)
	for want, change := range map[string]func(*SlackSettings){
		"ok Slack takes both tokens, for the workspace Example":   func(*SlackSettings) {},
		"FAULT Slack cannot be used: the bot token: invalid_auth": func(s *SlackSettings) { s.BotToken += "-old" },
		"FAULT Slack cannot be used: the app token: invalid_auth": func(s *SlackSettings) { s.AppToken += "-old" },
		"needs TWOKEY_SLACK_APP_TOKEN":                            func(s *SlackSettings) { s.AppToken = s.BotToken },
		"needs TWOKEY_SLACK_BOT_TOKEN":                            func(s *SlackSettings) { s.BotToken = "" },
		"the id of a channel and not its name":                    func(s *SlackSettings) { s.Channel = "#refunds" },
		"must be an https URL":                                    func(s *SlackSettings) { s.URL = strings.Replace(s.URL, "http", "ftp", 1) },
	} {
		settings := SlackSettings{AppToken: slacktest.AppToken, BotToken: slacktest.BotToken, Channel: slacktest.Channel, URL: standIn.URL}
		change(&settings)
		var said strings.Builder
		Diagnose(t.Context(), Settings{Listen: "127.0.0.1:0", DataDir: t.TempDir(), Slack: settings}, func(f Finding) { fmt.Fprintln(&said, f.Grade, f.Text, f.Remedy) })
		testenv.Contains(t, said.String(), want)
		testenv.Lacks(t, said.String(), slacktest.AppToken, slacktest.BotToken)
	}
}
