package handlers

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/notes"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/client"
	"github.com/twokey/twokey/handlers/live"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

func notesPath(id string) string { return "/v1/actions/" + id + "/notes" }

func (v visitor) say(id string, note api.NewNote) response {
	return v.post(notesPath(id), string(canon.Marshal(note)))
}

// ask returns the id of the question.
func (v visitor) ask(id, text string) string {
	v.site.t.Helper()
	open := decode[api.Action](v.say(id, api.NewNote{Text: text, ToAgent: true}).is(http.StatusOK)).Questions
	return open[len(open)-1].ID
}

// hasNotes checks all that was said about an action, as far as the visitor is told.
func (v visitor) hasNotes(id string, want ...string) {
	v.site.t.Helper()
	var got []string
	for _, note := range decode[api.Page[api.Note]](v.get(notesPath(id)).is(http.StatusOK)).Items {
		got = append(got, fmt.Sprintf("%s: %s", note.Kind, note.Text))
	}
	testenv.Equal(v.site.t, got, want)
}

func (s *site) verifyLog() error {
	_, err := s.Verifier.Verify(s.t.Context(), auth.Operator(), nil, nil)
	return err
}

func TestANoteChangesNothingThatTheAgentCanSee(t *testing.T) {
	impatient(t, func(t *testing.T, s *site) {
		agent, sam := s.bearer(s.key), s.addPerson("sam", models.RoleReviewer, "support")
		action := s.proposeIn("task", "pay", `{"amount": 2000}`)
		path := "/v1/actions/" + action.ID
		sam.api.post(path+"/votes", ballotJSON(api.Approve, action)).is(http.StatusOK)
		told := func() []string {
			return []string{
				agent.get(path).body, agent.get(path + "?wait=0.01&until=question").body, agent.get("/v1/actions").body,
				agent.get(notesPath(action.ID)).body, agent.rpc(1, "tools/call", waitFor(action.ID)).body,
				agent.say(action.ID, api.NewNote{Text: "Looks like fraud"}).body,
			}
		}
		before := told()
		sam.api.say(action.ID, api.NewNote{Text: "Looks like fraud"}).is(http.StatusOK)
		testenv.Equal(t, told(), before)
		testenv.Contains(t, before[len(before)-1], string(api.ProblemNoOpenQuestion))
		testenv.False(t, strings.Contains(agent.get("/v1/runs/task").is(http.StatusOK).body, "fraud"))

		sam.api.hasNotes(action.ID, "note: Looks like fraud")
		sam.browser.get("/actions/"+action.ID).is(http.StatusOK, "Looks like fraud", "added a note", "People have left 1 note.")
		sam.browser.get("/actions/"+action.ID+"/evidence").is(http.StatusOK, "Looks like fraud", "note.added")
		s.decide(s.addPerson("fay", models.RoleReviewer, "finance").client, action.ID, api.Approve, api.StatusSucceeded)
		sam.api.say(action.ID, api.NewNote{Text: "It was fine"}).is(http.StatusOK)
		sam.api.say(action.ID, api.NewNote{Text: "Why?", ToAgent: true}).refused(http.StatusConflict, api.ProblemNotPending, "has succeeded")
		testenv.Must(t, s.verifyLog())
	})
}

func TestAQuestionEndsAWaitUntilItIsAnswered(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		agent, sam := s.bearer(s.key), s.addPerson("sam", models.RoleReviewer, "support")
		action := s.propose("pay", `{"amount": 5}`)
		path := "/v1/actions/" + action.ID
		var untilQuestion, untilDone response
		var first, second sync.WaitGroup
		first.Go(func() { untilQuestion = agent.get(path + "?wait=60&until=question") })
		second.Go(func() { untilDone = agent.get(path + "?wait=60") })
		sam.api.say(action.ID, api.NewNote{Text: "For us only"}).is(http.StatusOK)
		question := sam.api.ask(action.ID, "Which order?")
		first.Wait()
		asked := decode[api.Action](untilQuestion.is(http.StatusOK))
		testenv.Equal(t, asked.Questions[0].ID, question)
		testenv.Contains(t, asked.Message, "sam@example.com asks you", "Which order?", question, notesPath(action.ID))

		s.bearer(s.addAgent("other")).say(action.ID, api.NewNote{Text: "Mine"}).refused(http.StatusNotFound, api.ProblemNotFound)
		agent.say(action.ID, api.NewNote{Text: "And you?", ToAgent: true}).refused(422, api.ProblemInvalidRequest, "to_agent is for people")
		sam.api.say(action.ID, api.NewNote{Text: "This", Answers: question}).refused(422, api.ProblemInvalidRequest, "answers is for the agent")
		testenv.Equal(t, decode[api.Action](agent.say(action.ID, api.NewNote{Text: "<b>The first</b>"}).is(http.StatusOK)), *action)
		agent.say(action.ID, api.NewNote{Text: "No, the last", Answers: question}).refused(http.StatusConflict, api.ProblemNoOpenQuestion)
		agent.hasNotes(action.ID, "question: Which order?", "answer: <b>The first</b>")
		sam.browser.get("/actions/"+action.ID).is(http.StatusOK, "The agent has answered 1 question.", "&lt;b&gt;The first")

		first.Go(func() { untilQuestion = agent.get(path + "?wait=60&until=question") })
		sam.api.post(path+"/votes", ballotJSON(api.Approve, action)).is(http.StatusOK)
		first.Wait()
		second.Wait()
		untilQuestion.is(http.StatusOK, `"status":"succeeded"`)
		untilDone.is(http.StatusOK, `"status":"succeeded"`)
		testenv.Must(t, s.verifyLog())
	})
}

func TestARetryAddsNoSecondNoteOrAnswer(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		agent, sam := s.bearer(s.key), s.addPerson("sam", models.RoleReviewer, "support").api
		id := s.propose("pay", `{"amount": 5}`).ID
		keyed := sam.with("Idempotency-Key", "one")
		var senders sync.WaitGroup
		for range 6 {
			senders.Go(func() { keyed.say(id, api.NewNote{Text: "Hm"}) })
		}
		senders.Wait()
		keyed.say(id, api.NewNote{Text: "Other"}).refused(http.StatusConflict, api.ProblemIdempotencyConflict)
		sam.with("Idempotency-Key", "two").say(id, api.NewNote{Text: "Hm"}).is(http.StatusOK)
		first := sam.ask(id, "Damaged?")
		testenv.Equal(t, sam.ask(id, "Damaged?"), first)
		agent.say(id, api.NewNote{Text: "Yes"}).is(http.StatusOK)
		agent.say(id, api.NewNote{Text: "Yes"}).is(http.StatusOK)

		// A late retry is never taken for the answer to the next question.
		second := sam.ask(id, "Returned?")
		agent.say(id, api.NewNote{Text: "Yes"}).refused(422, api.ProblemInvalidRequest, second)
		agent.say(id, api.NewNote{Text: "Yes", Answers: first}).is(http.StatusOK, "Returned?")
		third := sam.ask(id, "Paid?")
		agent.say(id, api.NewNote{Text: "No"}).refused(422, api.ProblemInvalidRequest, second, third)
		agent.say(id, api.NewNote{Text: "Yes", Answers: third}).is(http.StatusOK, "Returned?")
		sam.hasNotes(id, "note: Hm", "note: Hm", "question: Damaged?", "answer: Yes", "question: Returned?", "question: Paid?", "answer: Yes")
	})
}

func TestNotesAreBoundedAndAFullThreadStillTakesAnswers(t *testing.T) {
	t.Parallel()
	s := newSite(t, dbtest.SQLite(t), nil)
	sam, id := s.addPerson("sam", models.RoleReviewer, "support"), s.propose("pay", `{"amount": 5}`).ID
	for cause, text := range map[string]string{"blank": " \n", "NUL": "a\x00", "longer than 2000": strings.Repeat("é", notes.MaxText+1)} {
		sam.api.say(id, api.NewNote{Text: text}).refused(422, api.ProblemInvalidRequest, cause)
	}
	sam.api.post(notesPath(id), `{"text": "Hi", "to_agent": "yes"}`).refused(422, api.ProblemInvalidRequest, "to_agent must be true or false")
	s.addPerson("ada", models.RoleAuditor).api.say(id, api.NewNote{Text: "Why?", ToAgent: true}).refused(http.StatusForbidden, api.ProblemForbidden)

	var question string
	for i := range notes.MaxQuestions {
		question = sam.api.ask(id, fmt.Sprint("Question ", i))
	}
	for i := range notes.MaxNotes {
		sam.api.say(id, api.NewNote{Text: fmt.Sprint("Note ", i)}).is(http.StatusOK)
	}
	sam.api.say(id, api.NewNote{Text: "More?", ToAgent: true}).refused(http.StatusConflict, api.ProblemTooManyNotes, "no more questions")
	sam.browser.submit("/actions/"+id+"/notes", url.Values{"sheet": {"note"}, "text": {"Kept for me"}}).
		is(http.StatusConflict, "no more notes", ">Kept for me</textarea>")
	s.bearer(s.key).say(id, api.NewNote{Text: strings.Repeat("é", notes.MaxText), Answers: question}).is(http.StatusOK)
}

func TestAnswersAreScreenedAndAllNotesMaskedAndErased(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		s.publish(testPolicy + "screen: {patterns: [{name: bribe, match: gift, decision: deny}, {name: hurry, match: urgent, decision: flag}]}\n")
		agent, sam := s.bearer(s.key), s.addPerson("sam", models.RoleReviewer, "support")
		const card = "visa-4242-zz"
		action := s.propose("pay", `{"amount": 5, "card": "`+card+`"}`)
		sam.api.say(action.ID, api.NewNote{Text: "I know " + card}).is(http.StatusOK)
		sam.api.ask(action.ID, "Whose is "+card)
		agent.say(action.ID, api.NewNote{Text: "A gift for you"}).refused(422, api.ProblemInvalidRequest, "matched bribe", "still open")
		agent.say(action.ID, api.NewNote{Text: "It is urgent: " + card}).is(http.StatusOK)
		sam.api.ask(action.ID, "Who holds "+card)
		sam.browser.get("/actions/"+action.ID).is(http.StatusOK, "The pattern hurry in the answer")

		stored := func(text string) (count int64) {
			db := s.db.Read(t.Context())
			var payloads []models.Payload
			testenv.Must(t, db.Find(&payloads).Error)
			testenv.Must(t, db.Model(&models.Action{}).Where("notes LIKE ?", "%"+text+"%").Count(&count).Error)
			for _, payload := range payloads {
				count += int64(strings.Count(string(payload.Body), text))
			}
			return count
		}
		testenv.Equal(t, []int64{stored(card), stored("gift"), stored("I know"), stored("Who holds")}, []int64{0, 0, 1, 2})

		s.decide(sam.client, action.ID, api.Reject, api.StatusRejected)
		agent.say(action.ID, api.NewNote{Text: "Too late"}).refused(http.StatusConflict, api.ProblemNoOpenQuestion)
		_, err := s.Admin.Erase(t.Context(), auth.Operator(), action.ID)
		testenv.Must(t, err)
		testenv.Equal(t, stored("I know")+stored("Who holds")+stored("urgent"), 0)
		sam.api.hasNotes(action.ID)
		sam.api.say(action.ID, api.NewNote{Text: "Back"}).refused(http.StatusConflict, api.ProblemAlreadyEnded, "erased")
		testenv.Must(t, s.verifyLog())
	})
}

func TestVerifyingFindsAQuestionThatWasChangedInTheRow(t *testing.T) {
	t.Parallel()
	s := newSite(t, dbtest.SQLite(t), nil)
	question := s.addPerson("sam", models.RoleReviewer, "support").api.ask(s.propose("pay", `{"amount": 5}`).ID, "Which order?")
	testenv.Must(t, s.verifyLog())
	testenv.Must(t, s.db.Write(t.Context(), func(tx *models.Tx) error {
		return tx.Exec("UPDATE actions SET notes = replace(notes, 'order', 'colour')").Error
	}))
	testenv.Contains(t, fmt.Sprint(s.verifyLog()), question, "was changed")
}

func TestAnMCPClientHearsAQuestionFromTheWaitToolAndAnswersIt(t *testing.T) {
	t.Parallel()
	s := newSite(t, dbtest.SQLite(t), nil)
	sam, session := s.addPerson("sam", models.RoleReviewer, "support"), s.connect("", nil)
	call := func(tool string, arguments map[string]any) string {
		result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: tool, Arguments: arguments})
		if err != nil {
			return err.Error()
		}
		return fmt.Sprintf("error %t: %s", result.IsError, result.Content[0].(*mcp.TextContent).Text)
	}
	var paid, waited string
	var plain, waiting sync.WaitGroup
	plain.Go(func() { paid = call("pay", map[string]any{"amount": 5}) })
	id := s.now(&api.Action{ID: s.onlyAction()}, api.StatusPending).ID
	testenv.Contains(t, call(api.AnswerTool, map[string]any{"action_id": id, "text": "Psst"}), "error true", "no open question")
	waiting.Go(func() { waited = call(api.WaitTool, map[string]any{"action_id": id}) })
	question := sam.api.ask(id, "Which order?")
	waiting.Wait()
	testenv.Contains(t, waited, "error false", "Which order?", question, api.AnswerTool)
	for range 2 {
		testenv.Contains(t, call(api.AnswerTool, map[string]any{"action_id": id, "answers": question, "text": "The first"}), "error false", api.WaitTool)
	}
	sam.api.hasNotes(id, "question: Which order?", "answer: The first")

	// The call that simply waits has gone on waiting.
	s.decide(sam.client, id, api.Approve, api.StatusSucceeded)
	plain.Wait()
	testenv.Equal(t, paid, `error false: {"amount":5}`)
}

func TestTheGoClientOffersEachQuestionOnce(t *testing.T) {
	t.Parallel()
	s := newSite(t, dbtest.SQLite(t), nil)
	sam, offered := s.addPerson("sam", models.RoleReviewer, "support"), []string{}
	options := client.Options{
		OnPending: func(action *api.Action) {
			sam.api.ask(action.ID, "Pass")
			sam.api.ask(action.ID, "Answer")
			sam.api.ask(action.ID, "Too late")
		},
		OnQuestion: func(_ context.Context, action *api.Action, question api.Note) (string, error) {
			offered = append(offered, question.Text)
			if question.Text == "Too late" {
				sam.api.post("/v1/actions/"+action.ID+"/votes", ballotJSON(api.Approve, action)).is(http.StatusOK)
			}
			return strings.TrimPrefix(question.Text, "Pass"), nil
		},
	}
	action, err := s.agent.Do(t.Context(), api.Submission{Tool: "pay", Arguments: []byte(`{"amount": 5}`)}, options)
	testenv.Must(t, err)
	testenv.Equal(t, offered, []string{"Pass", "Answer", "Too late"})
	sam.api.hasNotes(action.ID, "question: Pass", "question: Answer", "question: Too late", "answer: Answer")

	failure := errors.New("the model is down")
	options.OnQuestion = func(context.Context, *api.Action, api.Note) (string, error) { return "", failure }
	_, err = s.agent.Do(t.Context(), api.Submission{Tool: "pay", Arguments: []byte(`{"amount": 6}`)}, options)
	interrupted, _ := errors.AsType[*client.InterruptedError](err)
	testenv.ErrorIs(t, err, failure)
	s.now(&api.Action{ID: interrupted.ActionID}, api.StatusPending)
}

func TestACardSaysWhoElseHasItOpen(t *testing.T) {
	t.Parallel()
	s := newSite(t, dbtest.SQLite(t), nil)
	sam, sue := s.addPerson("sam", models.RoleReviewer, "support"), s.addPerson("sue", models.RoleReviewer, "support")
	id := s.propose("pay", `{"amount": 5}`).ID
	onCard := live.Screen{Queue: new(""), Card: id}
	hasCard, hasReaders := func(u live.Update) bool { return u.Card != nil }, func(u live.Update) bool { return u.Readers != nil }

	// Neither someone who may not see the card nor one's own second tab counts.
	outsider, first := s.addPerson("out", models.RoleReviewer, "legal").browser.watch(onCard), sam.browser.watch(onCard)
	nextUpdate(t, outsider, hasCard)
	nextUpdate(t, sam.browser.watch(onCard), hasCard)
	second := sue.browser.watch(onCard)
	nextUpdate(t, second, hasCard)
	sue.api.say(id, api.NewNote{Text: "I am on it"}).is(http.StatusOK)
	testenv.Equal(t, *nextUpdate(t, first, hasReaders).Readers, live.Readers{Card: id, Text: "Also viewing: sue@example.com"})

	testenv.Must(t, second.WriteJSON(live.Screen{Queue: new("")}))
	testenv.Equal(t, *nextUpdate(t, first, hasReaders).Readers, live.Readers{})
}
