package demo

import (
	"context"
	"fmt"
	"log/slog"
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
		if err != nil && ctx.Err() == nil {
			a.log.Warn("the demo agent could not file a request", "error", err)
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
