package e2e

import (
	"fmt"
	"slices"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/testenv"
)

func (p *tab) showsCard(id string) {
	p.t.Helper()
	p.until(element(card(id)+":not([inert])") + "?.checkVisibility()")
}

func (p *tab) showsRow(id string) {
	p.t.Helper()
	p.until(fmt.Sprintf(`((box) => box?.top > 0 && box.bottom <= innerHeight + 1)(%s?.getBoundingClientRect())`, element(row(id))))
}

func TestTwoKeysApproveAndOpenTheNextRequest(t *testing.T) {
	c, actions := openConsole(t, 201, 202, 203, 204)
	p := c.page
	p.press("a")
	p.pressWith(ctrlKey, '\r')
	p.pressWith(ctrlKey, '\r')
	p.showsCard(actions[1].ID)
	p.sees("#decided", "You approved $201.00 Refund order")
	p.pressWith(ctrlKey, '\r')
	p.press("\r ")
	c.hasSent("votes")

	// The same goes for a button that was tabbed to, and for a rejection.
	p.press("rNo\t\r\r")
	p.showsCard(actions[2].ID)
	p.press("\r")
	c.hasSent("votes", "votes")

	// A pointer may press again, so its card stays until Next.
	p.click("#approve")
	p.sees("#card-notices", "Executed successfully")
	p.showsCard(actions[2].ID)
	p.click("#next")
	p.showsCard(actions[3].ID)
	c.paid(20100, 20300)
}

func TestAHabitualJAfterAVoteSkipsNothing(t *testing.T) {
	c, actions := openConsole(t, 201, 202, 203)
	p := c.page
	// The page's clock stands still, so that the key comes at once however slow the test is.
	evaluate[bool](p, "!(performance.now = () => 1)")
	p.press("a")
	p.pressWith(ctrlKey, '\r')
	p.showsCard(actions[1].ID)
	p.press("jr")
	p.sees(card(actions[1].ID)+" #reject-sheet:popover-open", "Reject")
	p.press("\x1bj")
	p.showsCard(actions[2].ID)
}

func TestALongQueueIsWalkedToItsEndAndKeepsItsPlace(t *testing.T) {
	c, actions := openConsole(t, slices.Repeat([]float64{200}, 53)...)
	p := c.page
	p.open(c.network.URL + "/actions/" + actions[48].ID)
	p.live()
	p.showsRow(actions[48].ID)
	for _, action := range actions[49:52] {
		p.press("j")
		p.showsCard(action.ID)
		p.showsRow(action.ID)
	}
	p.press("kk")
	p.showsCard(actions[49].ID)
	c.vote(c.colleague, actions[52], api.Reject)
	p.sees(row(actions[52].ID), "Rejected")

	// A link finds its row on any page.
	p.open(c.network.URL + "/actions/" + actions[51].ID)
	p.showsRow(actions[51].ID)
	p.live()
	p.press("a")
	p.pressWith(ctrlKey, '\r')
	p.showsCard(actions[0].ID)

	p.do(chromedp.EmulateViewport(375, 700))
	p.open(c.network.URL)
	p.click(row(actions[30].ID))
	p.showsCard(actions[30].ID)
	p.click("#approve")
	p.sees("#card-notices", "Executed successfully")
	p.click("#next")
	p.showsCard(actions[31].ID)
	evaluate[bool](p, "!history.back()")
	p.showsRow(actions[31].ID)
	p.click(row(actions[40].ID))
	p.click(".back")
	p.showsRow(actions[40].ID)

	c.withoutScripts()
	p.open(c.network.URL + "/actions/" + actions[49].ID)
	p.click("#next")
	p.showsCard(actions[50].ID)
}

func TestMovingOnWhileOfflineLosesNothing(t *testing.T) {
	c, actions := openConsole(t, 201, 202)
	p := c.page
	p.press("rNot yet\x1b")
	c.network.down.Store(true)
	p.press("j")
	p.sees("#refusal", "could not be opened")
	p.sees("#live", "Reconnecting")
	p.showsCard(actions[0].ID)
	testenv.Equal(t, p.value("#reject-sheet textarea"), "Not yet")
	c.network.down.Store(false)
	p.press("\x1bj")
	p.showsCard(actions[1].ID)
}
