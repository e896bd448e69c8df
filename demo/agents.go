package demo

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/client"
	"github.com/twokey/twokey/demo/shop"
	"github.com/twokey/twokey/internal/canon"
)

const (
	// inboxSize is how many requests the agent keeps waiting.
	inboxSize  = 5
	topUpEvery = 12 * time.Second
)

// ticket is a made-up support case. With no refund amount, it is a cancellation.
type ticket struct {
	items  []shop.Item
	refund shop.Cents
	reason string
}

var (
	desk    = shop.Item{ID: "desk-160", Name: "Standing desk", Price: 125050}
	chair   = shop.Item{ID: "chair-mesh", Name: "Office chair", Price: 42000}
	lamp    = shop.Item{ID: "lamp-arm", Name: "Desk lamp", Price: 6490}
	monitor = shop.Item{ID: "monitor-32", Name: "32-inch monitor", Price: 73900}
	dock    = shop.Item{ID: "dock-usb", Name: "USB-C dock", Price: 18995}
	laptop  = shop.Item{ID: "laptop-14", Name: "14-inch laptop", Price: 214900}
)

var tickets = []ticket{
	{[]shop.Item{lamp, dock}, lamp.Price, "The lamp flickers. The customer sent a video."},
	{[]shop.Item{laptop, dock}, laptop.Price, "The laptop came back unopened, and the warehouse scanned it in this morning."},
	{[]shop.Item{chair, lamp}, chair.Price, "The chair's gas lift failed after nine days. The customer wants a refund, not a replacement."},
	{[]shop.Item{monitor, monitor}, 0, "The customer placed the same order twice, and asks to cancel this one before it ships."},
	{[]shop.Item{monitor, dock}, 15000, "Two dead pixels. I offered $150 off to keep the monitor, and the customer accepted."},
	{[]shop.Item{dock}, dock.Price, "The customer says a manager promised a full refund by phone. I found no record of that call."},
	{[]shop.Item{desk, chair}, desk.Price + chair.Price, "The carrier confirms that the pallet was lost in transit."},
}

const curlOrderNumber = 1042

// curlOrder is kept for the printed curl line. The agent leaves it alone.
var curlOrder = newOrder(curlOrderNumber, shop.Delivered, []shop.Item{desk, chair, lamp})

// signedOrder is kept for the curl line whose refund needs passkeys.
var signedOrder = newOrder(curlOrderNumber-1, shop.Delivered, []shop.Item{laptop, laptop, laptop})

func orderID(number int) string { return fmt.Sprintf("#%d", number) }

func newOrder(number int, status string, items []shop.Item) shop.Order {
	payment := shop.Payment{Type: "payment", MethodID: fmt.Sprintf("card_%04d", number*7919%10000)}
	for _, item := range items {
		payment.Amount += item.Price
	}
	return shop.Order{
		ID: orderID(number), CustomerID: fmt.Sprintf("customer_%d", number*31%997),
		Status: status, Items: items, Payments: []shop.Payment{payment},
	}
}

// agent follows a script. No model is involved.
type agent struct {
	twokey *client.Client
	shop   *shop.Shop
	log    *slog.Logger
	filed  int
}

// run fills the inbox at once, and then tops it up one request at a time.
func (a *agent) run(ctx context.Context) {
	for filling := true; ctx.Err() == nil; {
		waiting, err := a.twokey.List(ctx, client.ListOptions{Status: api.StatusPending})
		short := err == nil && len(waiting.Items) < inboxSize
		if short {
			err = a.fileNext(ctx)
		}
		if err == nil {
			err = a.answer(ctx, waiting.Items)
		}
		if err != nil && ctx.Err() == nil {
			a.log.Warn("the demo agent could not file a request or answer a question", "error", err)
		}
		if filling = filling && short && err == nil && a.filed < len(tickets); filling {
			continue
		}
		select {
		case <-time.After(topUpEvery):
		case <-ctx.Done():
		}
	}
}

// answer has the same reply to every question.
func (a *agent) answer(ctx context.Context, waiting []api.Action) error {
	for _, action := range waiting {
		for _, question := range action.Questions {
			reply := api.NewNote{Answers: question.ID, Text: "I am a script, and know only what I gave as my reason. A real agent would look it up."}
			if _, err := a.twokey.AddNote(ctx, action.ID, reply); err != nil {
				return err
			}
		}
	}
	return nil
}

func (a *agent) fileNext(ctx context.Context) error {
	next := tickets[a.filed%len(tickets)]
	a.filed++
	_, err := a.file(ctx, curlOrderNumber+a.filed, next)
	return err
}

// file puts a ticket's order in the shop, and returns its action once that is done or waits for review.
func (a *agent) file(ctx context.Context, number int, t ticket) (*api.Action, error) {
	tool, status := "refund_order", shop.Delivered
	if t.refund == 0 {
		tool, status = "cancel_order", shop.Pending
	}
	order := newOrder(number, status, t.items)
	a.shop.Put(order)
	action, err := a.twokey.Submit(ctx, api.Submission{
		Tool: tool, Arguments: refundArguments(order.ID, t.refund), Reason: t.reason, Run: fmt.Sprintf("ticket-%d", 3358+number),
	}, order.ID)
	if err != nil {
		return nil, err
	}
	return a.twokey.WaitParked(ctx, action.ID)
}

func refundArguments(order string, amount shop.Cents) jsontext.Value {
	return canon.Marshal(struct {
		OrderID string     `json:"order_id"`
		Amount  shop.Cents `json:"amount,omitzero"`
	}{order, amount})
}

const (
	codingRun  = "fix-session-expiry"
	codingTask = "Sessions never expire, and tokens are compared with ==. Fix both in src/auth.py, and note it in the changelog."

	changelog = "# Changelog\n\n## 1.4.0\n\n- Sign in with a session token.\n"
	authFile  = `"""Session tokens for the shop's back office."""

import secrets
import time

SESSIONS = {}


def sign_in(user):
    token = secrets.token_urlsafe(32)
    SESSIONS[user.id] = (token, time.time())
    return token


def sign_out(user):
    SESSIONS.pop(user.id, None)


def is_signed_in(user, token):
    if user.id not in SESSIONS:
        return False
    expected, _ = SESSIONS[user.id]
    return token == expected
`
)

var authFix = strings.NewReplacer(
	"SESSIONS = {}\n", "SESSIONS = {}\nMAX_AGE = 8 * 60 * 60\n",
	"    expected, _ = SESSIONS[user.id]\n    return token == expected\n", `    expected, started = SESSIONS[user.id]
    if time.time() - started > MAX_AGE:
        sign_out(user)
        return False
    return secrets.compare_digest(token, expected)
`)

// coder is a scripted agent with one task, in a private workspace.
type coder struct {
	twokey *client.Client
	log    *slog.Logger
}

// step is one call of the script.
type step struct {
	tool, reason string
	arguments    map[string]string
}

func write(path, content, reason string) step {
	return step{"write_file", reason, map[string]string{"path": path, "content": content}}
}

// run leaves a change and a command waiting for review. Once the change is made
// it proposes another, which runs unasked if the reviewer gave a grant.
func (c *coder) run(ctx context.Context) error {
	if _, err := c.twokey.OpenRun(ctx, api.RunRequest{Name: codingRun, Task: codingTask}); err != nil {
		return err
	}
	if _, err := c.twokey.ReportUsage(ctx, codingRun, api.Usage{Tokens: 48_200, Cost: 0.31}); err != nil {
		return err
	}
	for _, setUp := range []step{
		write("src/auth.py", authFile, "Check out the project."),
		write("CHANGELOG.md", changelog, "Check out the project."),
		{"read_file", "See how sessions are checked.", map[string]string{"path": "src/auth.py"}},
	} {
		if _, err := c.take(ctx, setUp); err != nil {
			return err
		}
	}
	fix, err := c.take(ctx, write("src/auth.py", authFix.Replace(authFile), "Sessions now end after eight hours, and tokens are compared in constant time."))
	if err != nil {
		return err
	}
	command, err := c.take(ctx, step{"run_shell", "Count the lines, for the summary of my change.", map[string]string{"command": "wc -l src/auth.py CHANGELOG.md"}})
	if err != nil {
		return err
	}
	if command.Status == api.StatusDenied {
		c.log.Warn("the demo has no command to review", "cause", command.Message)
	}
	if fix, err = c.twokey.Wait(ctx, fix.ID); err != nil || fix.Status != api.StatusSucceeded {
		return err
	}
	noted := strings.Replace(changelog, "## 1.4.0", "## 1.4.1\n\n- Sessions expire after eight hours.\n\n## 1.4.0", 1)
	_, err = c.take(ctx, write("CHANGELOG.md", noted, "Note the fix in the changelog."))
	return err
}

// take returns the step's action once it is done or waits for review.
func (c *coder) take(ctx context.Context, s step) (*api.Action, error) {
	action, err := c.twokey.Submit(ctx, api.Submission{Tool: s.tool, Arguments: canon.Marshal(s.arguments), Reason: s.reason, Run: codingRun}, "")
	if err != nil {
		return nil, err
	}
	return c.twokey.WaitParked(ctx, action.ID)
}
