package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/client"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/testenv"
)

func TestTwoPeopleSeeARefundArriveAndApproveIt(t *testing.T) {
	bothDeployments(t, func(t *testing.T, r *rig) {
		browser, second := openChromium(t), r.server
		if r.redis != nil {
			second = r.startServer() // Each hears of the other's vote from another process.
		}
		support := browser.signIn(r.server.URL, r.addReviewer("support", "support"))
		finance := browser.signIn(second.URL, r.addReviewer("finance", "finance"))
		for _, p := range []*tab{support, finance} {
			p.sees("#no-rows", "Nothing needs you")
			evaluate[bool](p, "window.neverReloaded = true")
		}

		action := r.propose(refund("refund_order", r.newOrder(), 1250.5))
		for _, p := range []*tab{support, finance} {
			p.sees(row(action.ID), "$1,250.50")
			p.until(`document.title.startsWith("(1)")`)
			p.choose(action.ID)
		}
		support.click("#approve")
		support.sees("#why-not", "You have approved; finance is next.")
		finance.sees("#card-review", "support@example.com")
		r.paid()

		finance.click("#approve")
		for _, p := range []*tab{support, finance} {
			p.sees("#card-header", "Succeeded")
			testenv.True(t, evaluate[bool](p, "window.neverReloaded === true"))
		}
		r.paid(125050)
		support.click(`nav a[href^="/history"]`)
		support.sees("table", "Succeeded")
	})
}

// console is the embedded deployment with one reviewer at a browser, and a colleague on the API.
type console struct {
	*rig
	browser   chromium
	page      *tab
	colleague *client.Client
	// network is between the page and the server.
	network *network
}

// openConsole parks one refund for each amount before the reviewer signs in.
func openConsole(t *testing.T, dollars ...float64) (console, []*api.Action) {
	t.Helper()
	t.Parallel()
	c := console{browser: openChromium(t), rig: embedded(t).start()}
	// The colleague never signs in, and so is spared the hashing of a password.
	c.twokey("user", "add", "colleague@example.com", "--role", "reviewer", "--group", "finance")
	c.colleague = c.clientOf("colleague@example.com")
	var actions []*api.Action
	for _, amount := range dollars {
		actions = append(actions, c.propose(refund("refund_order", c.newOrder(), amount)))
	}
	c.network = newNetwork(t, c.server.URL)
	c.page = c.browser.signIn(c.network.URL, c.addReviewer("support", "support"))
	return c, actions
}

func TestNothingMovesUnderThePointer(t *testing.T) {
	c, actions := openConsole(t, 201, 202, 203)
	p := c.page
	p.hover(row(actions[1].ID))
	_, before := p.centre(row(actions[1].ID))

	c.vote(c.colleague, actions[0], api.Reject)
	arrival := c.propose(refund("refund_order", c.newOrder(), 204))
	p.sees(row(actions[0].ID)+".settled", "by colleague@example.com")
	// A row that is decided before it is shown never comes.
	fleeting := c.propose(refund("refund_order", c.newOrder(), 205))
	p.sees("#arrivals", "2 new")
	c.vote(c.colleague, fleeting, api.Reject)
	p.sees("#arrivals", "1 new")
	_, after := p.centre(row(actions[1].ID))
	testenv.Equal(t, after, before)
	testenv.False(t, p.has(row(arrival.ID)))

	p.click("#arrivals")
	p.sees(row(arrival.ID), "$204.00")
	testenv.Equal(t, p.openRows(), []string{actions[1].ID, actions[2].ID, arrival.ID})
	testenv.False(t, p.has(row(fleeting.ID)))
}

func TestTheQueueIsRightAfterAReconnect(t *testing.T) {
	c, actions := openConsole(t, 201, 202)
	p, address := c.page, strings.TrimPrefix(c.server.URL, "http://")
	colleagueToken := c.twokey("user", "token", "colleague@example.com")
	evaluate[bool](p, "window.neverReloaded = true")
	testenv.Must(t, c.server.Stop())
	p.sees("#live", "Reconnecting")

	// Life goes on at another address, where the page cannot see it.
	elsewhere := c.startServer()
	c.agent = client.New(elsewhere.URL, c.agentKey)
	c.vote(client.New(elsewhere.URL, colleagueToken), actions[0], api.Reject)
	arrival := c.propose(refund("refund_order", c.newOrder(), 203))
	testenv.Must(t, elsewhere.Stop())

	c.startServer("--listen", address)
	p.live()
	p.sees(row(arrival.ID), "$203.00")
	p.sees(card(actions[0].ID), "Rejected by colleague@example.com")
	testenv.Equal(t, p.openRows(), []string{actions[1].ID, arrival.ID})
	testenv.True(t, evaluate[bool](p, "window.neverReloaded === true"))
}

func TestACardThatChangesSaysSoAndKeepsTheComment(t *testing.T) {
	c, actions := openConsole(t, 300)
	p, action := c.page, actions[0]
	p.click("#open-reject")
	p.fill("#reject-sheet textarea", "Half a thought")

	testenv.Must(t, c.shop.RefundAtCounter("#1001", 4000))
	c.vote(c.colleague, action, api.Approve)
	p.sees("#changed", "changed while you were reading")
	p.sees("#reject-sheet:popover-open", "your text is kept")
	testenv.False(t, p.has("[data-decides]:enabled"))
	p.press("!\x1b")
	testenv.Equal(t, p.value("#reject-sheet textarea"), "Half a thought!")
	p.sees("#card-notices", "order.refunded\t0\t40")
	c.paid(4000)

	p.click("#acknowledge")
	p.click("#approve")
	p.sees("#card-header", "Succeeded")
	c.paid(4000, 30000)
}

func TestADoubleClickDecidesOneAction(t *testing.T) {
	c, actions := openConsole(t, 201, 202)
	p := c.page
	x, y := p.centre("#approve")
	p.do(chromedp.MouseClickXY(x, y), chromedp.MouseClickXY(x, y))
	p.sees(card(actions[0].ID)+" #card-header", "Succeeded")
	p.do(chromedp.MouseClickXY(x, y))

	// Nor does the click that dismisses a sheet press what is beneath it.
	p.choose(actions[1].ID)
	x, y = p.centre("#approve")
	p.click("#open-reject")
	p.sees("#reject-sheet", "Reject this action?")
	p.do(chromedp.MouseClickXY(x, y), chromedp.MouseClickXY(x, y, chromedp.ClickCount(2)))
	p.until(element(":popover-open") + " === null")
	p.centre("#approve")
	p.do(chromedp.MouseClickXY(x, y, chromedp.ClickCount(2)))
	p.click("#open-reject")
	p.click("#reject-presets input")
	p.click("#reject-sheet [data-decides]")
	testenv.Equal(t, c.finished(actions[1].ID).Status, api.StatusRejected)
	c.paid(20100)
}

func TestOnAPhoneApproveIgnoresTheTapThatOpenedTheCard(t *testing.T) {
	c, actions := openConsole(t, 201)
	p := c.page
	p.do(chromedp.EmulateViewport(375, 740))
	p.paceAnimations(0)
	p.choose(actions[0].ID)
	p.sees("#approve", "Approve $201.00")
	testenv.Equal(t, evaluate[string](p, "getComputedStyle("+element("#approve")+").pointerEvents"), "none")
	p.paceAnimations(1)
	p.click("#approve")
	p.sees("#card-header", "Succeeded")
}

func TestADecisionWithNoAnswerStaysInView(t *testing.T) {
	c, actions := openConsole(t, 201, 202)
	p := c.page
	// The page's next request gets a proxy's error page, once we let it.
	evaluate[bool](p, `{
		const real = fetch;
		window.fetch = () => new Promise((resolve) => {
			window.fetch = real;
			window.answer = () => resolve(new Response("<h1>Bad gateway</h1>", {status: 502}));
		});
		true;
	}`)
	p.click("#approve")
	p.click(row(actions[1].ID))
	evaluate[bool](p, "!answer()")
	p.sees("#refusal", "may or may not have been recorded")
	p.sees(row(actions[0].ID)+" [aria-current=true]", "$201.00")
	testenv.True(t, p.has(card(actions[0].ID)))

	// The reviewer went to the second card, so a decision key is not for this one.
	p.press("r")
	p.sees("#keys-off", "The keys are off")
	testenv.False(t, p.has(":popover-open"))
}

func TestAWithdrawalWaitsForTheApprovalBeforeIt(t *testing.T) {
	c, actions := openConsole(t, 2000)
	p := c.page
	// The vote arrives, and its answer is held back until we let it go.
	evaluate[bool](p, `{
		const real = fetch;
		window.fetch = (...request) => {
			window.fetch = real;
			const response = real(...request);
			return new Promise((resolve) => (window.answer = () => resolve(response)));
		};
		true;
	}`)
	p.click("#approve")
	p.click("#open-withdraw")
	p.click("#withdraw-sheet .danger")
	evaluate[bool](p, "!answer()")
	p.sees("#card-timeline", "withdrew their approval")
	testenv.Equal(t, c.vote(c.colleague, actions[0], api.Approve).Status, api.StatusPending)
	c.paid()
}

func TestReviewByKeyboardAlone(t *testing.T) {
	c, actions := openConsole(t, 201, 202, 203)
	p := c.page
	p.press("?")
	p.sees("#keys", "Next request")
	p.press("\x1b")

	p.hold('j')
	p.sees(card(actions[1].ID), "$202.00")
	p.hold('a')
	p.sees("#approve-sheet", "Approve $202.00?")
	testenv.Equal(t, p.value("#approve-sheet textarea"), "")
	c.paid()
	p.pressWith(ctrlKey, '\r')
	p.sees("#card-header", "Succeeded")

	p.press("j")
	p.sees(card(actions[2].ID), "$203.00")
	p.press("r")
	p.sees("#reject-sheet", "Reject this action?")
	p.press("a jerk asked\t\r")
	testenv.Contains(t, c.finished(actions[2].ID).Message, "Rejected by support@example.com: a jerk asked.")
	p.sees(row(actions[2].ID)+".settled", "Rejected")

	p.press("k")
	p.sees(card(actions[0].ID), "Pending")
	c.paid(20200)
}

func TestVotingWithScriptsOff(t *testing.T) {
	c, actions := openConsole(t, 201, 202)
	p := c.browser.newTab()
	p.disableScripts()
	p.signIn(actions[1].ReviewURL, "support@example.com")
	p.sees("#live", "Not live")
	p.sees(card(actions[1].ID), "$202.00")
	p.click("#open-reject")
	p.fill("#reject-sheet textarea", "Out of warranty")
	p.click("#reject-sheet [data-decides]")
	p.sees("#card-notices", "Out of warranty")

	p.choose(actions[0].ID)
	p.click("#approve")
	testenv.Equal(t, c.finished(actions[0].ID).Status, api.StatusSucceeded)
	c.paid(20100)
}

func TestWhatAnAgentSendsStaysText(t *testing.T) {
	c, _ := openConsole(t)
	const markup = `"'></textarea><img src=x class=planted><a class=planted href=//other.example>go</a>`

	c.newOrder()
	hostile := c.shop.Orders()[0]
	hostile.ID, hostile.Note = markup, markup
	c.shop.Put(hostile)
	text := canon.Marshal(markup)
	action := c.propose(api.Submission{
		Tool: "refund_order", Reason: markup + "\u202e", Run: markup, OnBehalfOf: markup,
		Arguments: fmt.Appendf(nil, `{"order_id": %s, "amount": 500, %[1]s: [%[1]s], "id": 9007199254740993}`, text),
	})
	denied := c.propose(api.Submission{Tool: markup, OnBehalfOf: "support@example.com"})

	p := c.page
	p.sees(row(action.ID), markup)
	p.choose(action.ID)
	p.sees(".claims", markup+"U+202E")
	p.sees("#card-facts", "9007199254740993")
	testenv.False(t, p.has(".planted"))
	for _, path := range []string{"/actions/" + action.ID, "/actions/" + denied.ID, "/history"} {
		p.open(c.server.URL + path)
		p.sees("#main", markup)
		testenv.False(t, p.has(".planted"))
	}
}

func TestDisablingAPersonSignsTheirOpenPageOut(t *testing.T) {
	c, _ := openConsole(t)
	c.twokey("user", "disable", "support@example.com")
	c.page.sees("h1", "Sign in")
}
