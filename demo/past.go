package demo

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/app"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/demo/shop"
)

// The demo opens with a past. Nothing in it is written straight into the database: the agent
// submits each ticket, the demo's accounts decide it, and the worker calls the shop. Only the clock is set back.

// A past ticket comes every pastGap, and takes less than that.
const pastGap = 15 * time.Hour

// pastLength is how long ago the past begins.
var pastLength = time.Duration(len(past)) * pastGap

// thinkingTimes is how long the decisions take, in turn.
var thinkingTimes = []time.Duration{4 * time.Minute, 35 * time.Minute, 80 * time.Second, 2 * time.Hour, 11 * time.Minute}

// pastTicket is a ticket, with its order's number and what people did about it.
type pastTicket struct {
	order int
	ticket
	decisions []decision
}

// decision is what one account does: an edit if it has an amount, a vote if it has one, and otherwise a cancellation.
type decision struct {
	by, comment string
	vote        api.Vote
	amount      shop.Cents
}

func approve(by string) decision { return decision{by: by, vote: api.Approve} }

func reject(by, comment string) decision { return decision{by: by, vote: api.Reject, comment: comment} }

// The shop refuses to refund the one order. It cancels the other, and its answer is lost.
const (
	closedCardOrder = 1023
	lostAnswerOrder = 1024
)

var (
	bySupport = []decision{approve("support")}
	byBoth    = []decision{approve("support"), approve("finance")}
)

var past = []pastTicket{
	{1005, ticket{[]shop.Item{lamp}, lamp.Price, "The lamp's shade was cracked on arrival."}, nil},
	{1006, ticket{[]shop.Item{chair}, chair.Price, "The chair came back within the return window."}, bySupport},
	{1007, ticket{[]shop.Item{dock}, 1500, "The parcel was four days late, so I refunded the shipping."}, nil},
	{1008, ticket{[]shop.Item{laptop}, laptop.Price, "The laptop does not start, and the repair centre confirms it."}, byBoth},
	{1009, ticket{[]shop.Item{monitor}, monitor.Price, "The customer says that the monitor is on its way back."}, []decision{
		reject("support", "The goods have not come back yet."),
	}},
	{1010, ticket{[]shop.Item{dock, lamp}, 0, "The customer chose the wrong address, and will order again."}, bySupport},
	{1011, ticket{[]shop.Item{desk}, 4000, "A bag of screws was missing. The customer bought their own."}, nil},
	{1012, ticket{[]shop.Item{monitor, dock}, monitor.Price, "The monitor has a scratch on its stand."}, []decision{
		{by: "support", amount: 12000, comment: "A scratch gets a discount, not a full refund."}, approve("finance"),
	}},
	{1013, ticket{[]shop.Item{lamp}, 64900, "The lamp never arrived."}, nil},
	{1014, ticket{[]shop.Item{desk}, desk.Price, "The desk's motor burnt out in the first week."}, []decision{
		{by: "support", vote: api.Approve, comment: "The photos show it."}, approve("finance"),
	}},
	{1015, ticket{[]shop.Item{chair}, 2500, "The price fell the day after the order."}, nil},
	{1016, ticket{[]shop.Item{laptop, dock}, laptop.Price, "The customer no longer needs the laptop."}, []decision{
		approve("support"), reject("finance", "It is outside the return window."),
	}},
	{1017, ticket{[]shop.Item{dock}, dock.Price, "The dock does not charge the customer's laptop."}, []decision{approve("finance")}},
	{1018, ticket{[]shop.Item{chair, chair}, chair.Price, "One of the two chairs is the wrong colour."}, []decision{{by: "admin"}}},
	{1019, ticket{[]shop.Item{lamp, lamp}, 3245, "One lamp lacks its clamp, so I refunded half of it."}, nil},
	{1020, ticket{[]shop.Item{monitor}, 9900, "The box lacked the cable and the stand."}, nil},
	{1021, ticket{[]shop.Item{desk, monitor}, 0, "The customer's office move is off."}, byBoth},
	{1022, ticket{[]shop.Item{monitor}, 22000, "The monitor hums. The customer will keep it for $220 off."}, bySupport},
	{closedCardOrder, ticket{[]shop.Item{chair, lamp}, chair.Price, "The chair's armrest snapped."}, bySupport},
	{lostAnswerOrder, ticket{[]shop.Item{monitor, lamp}, 0, "The customer found the monitor cheaper elsewhere."}, bySupport},
}

// playPast returns once every past ticket has come to its end.
func playPast(ctx context.Context, core *app.Core, bot *agent) error {
	people := map[string]auth.Caller{}
	for _, name := range []string{"support", "finance", "admin"} {
		session, err := core.Directory.SignIn(ctx, name+"@example.com", password, "127.0.0.1")
		if err != nil {
			return err
		}
		if people[name], err = core.Directory.Session(ctx, session); err != nil {
			return err
		}
	}
	defer core.DB.SetClockBack(0)
	decided := 0
	for i, t := range past {
		ago := pastLength - time.Duration(i)*pastGap
		core.DB.SetClockBack(ago)
		think := func() {
			ago -= thinkingTimes[decided%len(thinkingTimes)]
			decided++
			core.DB.SetClockBack(ago)
		}
		if err := t.play(ctx, core, bot, people, think); err != nil {
			return fmt.Errorf("order %s: %w", orderID(t.order), err)
		}
	}
	return nil
}

func (t pastTicket) play(ctx context.Context, core *app.Core, bot *agent, people map[string]auth.Caller, think func()) error {
	action, err := bot.file(ctx, t.order, t.ticket)
	if err != nil {
		return err
	}
	for _, d := range t.decisions {
		think()
		switch by := people[d.by]; {
		case d.amount != 0:
			edit := api.Edit{Arguments: refundArguments(orderID(t.order), d.amount), ReviewDigest: action.ReviewDigest, Comment: d.comment}
			_, err = core.Actions.Edit(ctx, by, action.ID, edit)
		case d.vote != "":
			_, err = core.Actions.Vote(ctx, by, action.ID, api.Ballot{Vote: d.vote, ReviewDigest: action.ReviewDigest, Comment: d.comment})
		default:
			_, err = core.Actions.Cancel(ctx, by, action.ID)
		}
		if err != nil {
			return err
		}
		if action, err = bot.twokey.WaitParked(ctx, action.ID); err != nil {
			return err
		}
	}
	return nil
}

// withFailures makes two calls go wrong, so that Needs attention has one of each kind.
func withFailures(store http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/orders/" + orderID(closedCardOrder) + "/refunds":
			http.Error(w, "The card has been closed.", http.StatusPaymentRequired)
		case "/orders/" + orderID(lostAnswerOrder) + "/cancellation":
			store.ServeHTTP(lostAnswer{}, r)
			http.Error(w, "The gateway timed out.", http.StatusGatewayTimeout)
		default:
			store.ServeHTTP(w, r)
		}
	})
}

// lostAnswer is a response that reaches no one.
type lostAnswer struct{}

func (lostAnswer) Header() http.Header            { return http.Header{} }
func (lostAnswer) Write(data []byte) (int, error) { return len(data), nil }
func (lostAnswer) WriteHeader(int)                {}
