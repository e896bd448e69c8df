package e2e

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/testenv"
)

// hasSent checks every decision that the page has sent. A round trip first lets one that is on its way arrive.
func (c console) hasSent(forms ...string) {
	c.t.Helper()
	evaluate[bool](c.page, `fetch("/healthz").then(() => true)`)
	testenv.Equal(c.t, c.network.sent(), forms)
}

// withoutScripts returns the console with its reviewer in a tab that runs no scripts.
func (c console) withoutScripts() console {
	c.t.Helper()
	c.page.disableScripts()
	c.page.open(c.network.URL)
	c.page.sees("#live", "Not live")
	return c
}

// withAndWithoutScripts runs a test on a console of each kind.
func withAndWithoutScripts(t *testing.T, dollars []float64, test func(*testing.T, console, []*api.Action)) {
	t.Helper()
	t.Parallel()
	t.Run("with scripts", func(t *testing.T) {
		c, actions := openConsole(t, dollars...)
		test(t, c, actions)
	})
	t.Run("without scripts", func(t *testing.T) {
		c, actions := openConsole(t, dollars...)
		test(t, c.withoutScripts(), actions)
	})
}

// slideOff presses the mouse on a button, and lets go elsewhere. That clicks nothing, but gives the button the focus.
func (p *tab) slideOff(x, y float64) {
	p.t.Helper()
	p.do(chromedp.MouseEvent(chromedp.MouseMoved, x, y),
		chromedp.MouseEvent(chromedp.MousePressed, x, y, chromedp.ButtonLeft, chromedp.ClickCount(1)),
		chromedp.MouseEvent(chromedp.MouseMoved, 1, y, chromedp.ButtonLeft),
		chromedp.MouseEvent(chromedp.MouseReleased, 1, y, chromedp.ButtonLeft, chromedp.ClickCount(1)))
	// A screenshot takes a frame, as a hand that goes from the mouse to the keyboard takes many.
	_, err := chromedp.Run(p.ctx, chromedp.CaptureScreenshot())
	testenv.Must(p.t, err)
}

func TestACommentIsTypedWholeBeforeItsApproval(t *testing.T) {
	withAndWithoutScripts(t, []float64{201}, func(t *testing.T, c console, _ []*api.Action) {
		t.Helper()
		p := c.page
		p.click("#open-approve")
		p.press("Checked with the warehouse\rand the bank")
		c.hasSent()
		p.press("\t ")
		p.sees("#card-review", "Checked with the warehouse\nand the bank")
		c.hasSent("votes")
	})
}

func TestTypingConfirmsNoSheet(t *testing.T) {
	withAndWithoutScripts(t, nil, func(t *testing.T, c console, _ []*api.Action) {
		t.Helper()
		p := c.page
		p.click(".account")
		p.click("#account-menu button")
		p.sees("h1", "Sign in")
		inRun := refund("refund_order", c.newOrder(), 2000)
		inRun.Run = "task"
		admin := c.addPerson("admin", "--role", "reviewer", "--role", "admin", "--group", "support")
		p.signIn(c.network.URL+"/actions/"+c.propose(inRun).ID, admin)
		p.click("#approve")
		p.sees("#why-not", "You have approved")

		// typeInto types at whatever has the focus as the sheet opens, and then in each of its fields.
		typeInto := func(sheet, focused string, fields ...string) {
			t.Helper()
			p.click("#open-" + sheet)
			p.until(fmt.Sprintf("document.activeElement.matches('#%s-sheet %s')", sheet, focused))
			p.press(" \r1 \r")
			for _, field := range fields {
				p.click(field)
				p.press("\r \r")
			}
			p.sees("#"+sheet+"-sheet:popover-open", "Back")
			c.hasSent("votes")
			p.press("\x1b")
		}
		typeInto("reject", "textarea", "#reject-presets input")
		typeInto("edit", "input")
		typeInto("withdraw", "p")
		typeInto("cancel", "p")
		typeInto("stop", "textarea")

		c.intercept.Store(new(interceptor(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
			w.WriteHeader(http.StatusBadGateway)
		})))
		p.open(c.network.URL + "/actions/" + c.propose(refund("refund_once", c.newOrder(), 50)).ID)
		typeInto("resolve", "textarea", "[name=outcome][value=failed]")
	})
}

func TestEnterOnAChoiceOfGrantGrantsNothing(t *testing.T) {
	t.Parallel()
	b := openWorkbench(t, "")
	p, action := b.page, b.write("a.txt", "a\n")
	b.review(action)
	p.press("a")
	p.click("[name=grant][value=tool]")
	p.press("\r \r")
	p.click("[name=grant][value=call]")
	p.pressWith(cmdKey, '\r')
	p.sees("#card-timeline", "granted this exact call")

	// The run's own page takes the same keys.
	p.click("#run-link")
	p.slideOff(p.centre("#grants button"))
	p.press(" \r")
	p.click("#open-stop")
	p.press("Off course\r")
	p.pressWith(ctrlKey, '\r')
	p.sees("#stopped", "Off course")
	testenv.Lacks(t, p.texts("#grants")[0], "Revoked")
}

func TestTypingNeitherPausesNorResumes(t *testing.T) {
	t.Parallel()
	p, r := openChromium(t).newTab(), embedded(t).start()
	reviewer, action := r.tokenReviewer("support"), r.propose(refund("refund_order", r.newOrder(), 201))
	p.disableScripts()
	p.signIn(r.server.URL+"/admin", r.addPerson("admin", "--role", "admin"))
	p.click("#open-pause")
	p.press("The bank\r is down\t\r")
	p.sees("main", "The bank is down")

	r.vote(reviewer, action, api.Approve)
	p.open(r.server.URL + "/admin")
	p.click("#open-resume-0")
	p.click("[name=cancel]")
	p.press(" \r")
	// A round trip lets a form that is on its way arrive.
	evaluate[bool](p, `fetch("/admin").then(() => true)`)
	p.sees("#resume-0:popover-open", "Tick any to cancel")
	testenv.Equal(t, r.current(action.ID).Status, api.StatusApproved)
	p.click("[name=cancel]")
	p.click("#resume-0 .primary")
	testenv.Equal(t, r.finished(action.ID).Status, api.StatusCancelled)
	r.paid()
}

func TestAPressThatApproveIgnoresLeavesNoSelectionToDrag(t *testing.T) {
	c, _ := openConsole(t, 201)
	p := c.withoutScripts().page
	x, y := p.centre("#approve")
	p.click("#open-edit")
	p.paceAnimations(0)
	p.press("\x1b")
	p.slideOff(x, y)
	testenv.Equal(t, evaluate[string](p, "getComputedStyle("+element("#approve")+").pointerEvents"), "none")
	testenv.Equal(t, evaluate[string](p, "getSelection().toString()"), "")
}

func TestAButtonThatWasNotTabbedToTakesNoKey(t *testing.T) {
	withAndWithoutScripts(t, []float64{201}, func(t *testing.T, c console, _ []*api.Action) {
		t.Helper()
		p := c.page
		p.slideOff(p.centre("#approve"))
		p.press(" \r")
		c.hasSent()

		p.click("#open-reject")
		p.press("\x1b")
		p.pressWith(shiftKey, '\t')
		p.press("\r")
		p.sees("#card-timeline", "approved")
		c.hasSent("votes")
	})
}

func TestTypingAfterATabOrARefusalPressesNothing(t *testing.T) {
	c, _ := openConsole(t, 201)
	p := c.page
	p.press("aChecked\twith the warehouse\r")
	c.hasSent()

	// The focus goes back to the field, and a key that is held does not send the form again.
	p.press("\x1be")
	p.fill(`[name="amount.amount"]`, "30000")
	p.press("\t\t")
	p.hold('\r')
	p.sees("#edit-sheet:popover-open", "That much is not left.")
	p.until(`document.activeElement.name === "amount.amount"`)
	p.press(" \r")
	c.hasSent("edit")
}

func TestAnInputMethodKeepsItsOwnEnter(t *testing.T) {
	c, actions := openConsole(t, 201)
	p := c.page
	p.press("r")
	p.compose("返品", 0)
	p.compose("なし", ctrlKey)
	c.hasSent()
	p.pressWith(ctrlKey, '\r')
	testenv.Contains(t, c.finished(actions[0].ID).Message, "返品なし")
}

func TestAReasonWithNoSheetToGoIntoDoesNothing(t *testing.T) {
	c, actions := openConsole(t, 201, 202, 203)
	p := c.page
	// typeReasons types as someone does who believes that Reject is open, down to confirming it.
	typeReasons := func(staysOn *api.Action) {
		t.Helper()
		for _, reason := range []string{"already paid", "karen said no\r", "Check with a manager"} {
			p.press(reason)
			p.pressWith(ctrlKey, '\r')
		}
		p.sees("#keys-off", "The keys are off")
		testenv.False(t, p.has(":popover-open"))
		testenv.True(t, p.has(card(staysOn.ID)))
		c.hasSent()
		p.press("\x1b")
		p.until(element("#keys-off") + ".hidden")
	}

	// A click has closed the sheet.
	p.press("r")
	p.click(".queue-bar span")
	typeReasons(actions[0])

	// The card is loading, and arrives before the reason.
	release := c.network.hold(http.MethodGet)
	p.press("jr")
	p.sees("#keys-off", "still loading")
	release()
	p.sees(card(actions[1].ID), "$202.00")
	typeReasons(actions[1])

	// A colleague has just decided.
	c.vote(c.colleague, actions[1], api.Reject)
	p.sees("#card-header", "Rejected")
	p.press("r")
	typeReasons(actions[1])

	// A key that came too early can simply be pressed again, and Caps Lock makes no difference.
	release = c.network.hold(http.MethodGet)
	p.pressInCapsLock("jr")
	release()
	p.sees(card(actions[2].ID), "$203.00")
	p.pressInCapsLock("rCheck with a manager")
	p.pressWith(ctrlKey, '\r')
	testenv.Contains(t, c.finished(actions[2].ID).Message, "Rejected by support@example.com: CHECK WITH A MANAGER")
	c.paid()
}

func TestMovingOnWhileAVoteIsSavedIsHonouredAfterwards(t *testing.T) {
	c, actions := openConsole(t, 2001, 2002, 2003)
	p := c.page
	release := c.network.hold(http.MethodPost)
	p.press("a")
	p.pressWith(ctrlKey, '\r')
	p.sees("#approve-sheet", "Saving…")
	p.press("jj")

	// Until the vote is saved, the list and the card agree, and neither card takes a decision.
	p.sees("#saving", "Saving… The request that you chose opens next.")
	testenv.True(t, p.has(row(actions[0].ID)+" [aria-current=true]"))
	testenv.True(t, p.has(row(actions[2].ID)+" [data-coming]"))
	testenv.True(t, p.has(card(actions[0].ID)+"[inert]"))
	p.press("r")
	testenv.False(t, p.has(":popover-open"))

	release()
	p.sees(row(actions[2].ID)+" [aria-current=true]", "$2,003.00")
	p.until(element("#saving") + `.textContent === ""`)
	p.press("rToo much")
	p.pressWith(ctrlKey, '\r')
	testenv.Equal(t, c.finished(actions[2].ID).Status, api.StatusRejected)
	testenv.Equal(t, c.finished(c.vote(c.colleague, actions[0], api.Approve).ID).Status, api.StatusSucceeded)
	c.paid(200100)
}

func TestAnImpatientClickDoesNotApproveTheNextCard(t *testing.T) {
	c, actions := openConsole(t, 201, 202)
	p := c.page
	release := c.network.hold(http.MethodPost)
	x, y := p.centre("#approve")
	p.click("#approve")
	p.sees("#saving", "Saving…")
	p.press("j")
	p.paceAnimations(0)
	release()
	p.sees(card(actions[1].ID), "$202.00")
	p.do(chromedp.MouseClickXY(x, y))
	c.hasSent("votes")
}

func TestWithNowhereToMoveOnToADecisionKeyDoesNotUndoTheVote(t *testing.T) {
	c, _ := openConsole(t, 2000)
	p := c.page
	p.click("#approve")
	p.sees("#why-not", "You have approved")
	p.until(element("#saving") + `.textContent === ""`)
	p.press("jrrefunded already")
	p.pressWith(ctrlKey, '\r')
	c.hasSent("votes")
	p.sees("#keys-off", "no other open request")
}

func TestAVoteThatHangsIsGivenUpWithItsComment(t *testing.T) {
	c, actions := openConsole(t, 201, 202)
	p := c.page
	// The page's time runs out when we say so.
	evaluate[bool](p, `!(AbortSignal.timeout = () => (window.timer = new AbortController()).signal)`)
	c.network.hold(http.MethodPost)
	p.press("aChecked")
	p.pressWith(ctrlKey, '\r')
	p.press("j")
	p.sees("#saving", "opens next")
	evaluate[bool](p, "!timer.abort()")

	p.sees("#refusal", "may or may not have been recorded")
	p.sees("#keys-off", "still on the same request")
	testenv.False(t, p.has("[inert], [data-coming]"))
	p.press("\x1ba")
	p.sees(card(actions[0].ID)+" #approve-sheet", "Approve $201.00?")
	testenv.Equal(t, p.value("#approve-sheet textarea"), "Checked")
}

func TestKeysAfterALinkAreNotForThePageThatIsLeft(t *testing.T) {
	c, _ := openConsole(t)
	p, order := c.page, c.newOrder()
	first, second := c.propose(refund("refund_order", order, 201)), c.propose(refund("refund_order", order, 202))
	p.choose(first.ID)
	release := c.network.hold(http.MethodGet)
	p.click(".related a")
	p.press("a")
	p.pressWith(ctrlKey, '\r')
	release()
	p.sees(card(second.ID), "$202.00")
	c.hasSent()
}

func TestNoKeyReachesAHiddenCard(t *testing.T) {
	c, actions := openConsole(t, 201)
	p := c.page
	// A sheet that was opened in a wide window goes out of sight with its card.
	p.press("a")
	p.do(chromedp.EmulateViewport(800, 900))
	p.pressWith(ctrlKey, '\r')
	for _, key := range []string{"a", "r", "e"} {
		p.press("\x1b" + key)
		testenv.False(t, p.has(":popover-open"))
		p.sees("#keys-off", "Open a request first")
		p.press(" \r")
		p.pressWith(ctrlKey, '\r')
	}
	c.hasSent()

	p.choose(actions[0].ID)
	p.live()
	p.press("a")
	p.sees("#approve-sheet", "Approve $201.00?")
}

func TestRandomProseDecidesNothing(t *testing.T) {
	t.Parallel()
	for seed, scripts := range []bool{true, true, false} {
		t.Run(fmt.Sprintf("seed %d, scripts %t", seed, scripts), func(t *testing.T) {
			c, actions := openConsole(t, 201, 202, 203, 204, 205, 206, 207, 208)
			if !scripts {
				c = c.withoutScripts()
			}
			c.network.lag.Store(new(randomLag(uint64(seed))))
			w := typist{c.page, c.network.URL, rand.New(rand.NewPCG(uint64(seed), 0))}
			rejected, inSheets := map[string]bool{}, 0
			for round := range 30 {
				w.fidget()
				w.write()
				// The colleague decides the card that is being typed at.
				shown := w.read(element("#card") + ".dataset.id")
				if round%6 == 2 && shown != "" && !rejected[shown] {
					c.vote(c.colleague, c.current(shown), api.Reject)
					rejected[shown] = true
				}
				w.write()
				if w.read(element("#card :popover-open")+".id") != "" {
					inSheets++
				}
				testenv.Equal(t, c.network.sent(), nil)
			}

			c.network.lag.Store(nil)
			c.page.open(c.network.URL)
			c.hasSent()
			for _, action := range actions {
				testenv.Equal(t, c.current(action.ID).Done, rejected[action.ID])
			}
			c.paid()
			// Prose that never met a sheet or a colleague's decision would prove nothing.
			testenv.Less(t, 0, inSheets)
			testenv.Less(t, 0, len(rejected))
		})
	}
}

func randomLag(seed uint64) func() time.Duration {
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(seed, 1))
	return func() time.Duration {
		mu.Lock()
		defer mu.Unlock()
		return time.Duration(random.IntN(120)) * time.Millisecond
	}
}

// typist types at a page without looking at it, and never confirms anything.
type typist struct {
	*tab
	inbox  string
	random *rand.Rand
}

// prose is rich in the console's keys, most of all at the start of a word.
var prose = strings.Fields(`a a r e j k n ja ka kr jar ajar area rake karen jack already refund error near
	Check with a manager Approve Reject warehouse? and/or 120 $4.50 "no" naïve — да`)

// write types a few words, each in one of the ways that people do.
func (w typist) write() {
	w.t.Helper()
	for range 1 + w.random.IntN(3) {
		word := prose[w.random.IntN(len(prose))]
		switch w.random.IntN(10) {
		case 0:
			w.pressInCapsLock(word)
		case 1:
			w.compose(word, 0)
		case 2:
			w.hold([]rune("ar \r")[w.random.IntN(4)])
		default:
			w.press(word)
		}
		w.press([]string{" ", " ", "\r", ". ", ""}[w.random.IntN(5)])
	}
}

// fidget leaves the focus somewhere new, by means that decide nothing.
func (w typist) fidget() {
	w.t.Helper()
	if w.read("location.search") != "" {
		// The prose has searched, and probably emptied the queue.
		w.open(w.inbox)
	}
	w.press("\x1b")
	moves := [][]string{
		{}, {"#rows > :not(.settled)"}, {"#rows > :last-child"}, {"#open-approve"}, {"#open-edit"},
		{"#open-reject", "#reject-presets input"}, {"#open-approve", ".queue-bar span"}, {"#approve"},
	}
	for _, selector := range moves[w.random.IntN(len(moves))] {
		var x, y float64
		box := w.read(fmt.Sprintf("{ const box = %s.getBoundingClientRect(); `${box.x + 8} ${box.y + 8}` }", element(selector)))
		if _, err := fmt.Sscan(box, &x, &y); err != nil {
			return
		}
		if selector == "#approve" {
			w.slideOff(x, y)
		} else {
			w.do(chromedp.MouseClickXY(x, y))
		}
	}
}

// read returns what a script gives, or "" if what it looks for is missing or the page is just being replaced.
func (w typist) read(script string) string {
	text, _ := chromedp.Run(w.ctx, chromedp.Evaluate[string](script))
	return text
}
