package chaos

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// The policy's clocks, and the worker's lease as the manual states it.
const (
	hurriedReview = 3 * time.Second
	reviewTime    = time.Hour
	escalateAfter = 2 * time.Second
	runWithin     = 20 * time.Second
	toolTimeout   = 3 * time.Second
	lease         = 10 * time.Second
	// inFlight is how long after the commit that allowed it a call may still reach the shop.
	inFlight = lease + toolTimeout
)

// The amounts that the policy allows, sends to support and finance, and denies.
const (
	allowed   = 10
	reviewed  = 500
	forbidden = 50_000
)

// requester is the person on whose behalf every refund is made, so her approval never counts.
const requester = "olga"

// manager has no seat until a refund escalates.
const manager = "mia"

// routing says which rule asks support and finance about a refund.
type routing string

const (
	atOnce     routing = ""
	inOrder    routing = "in order"
	escalating routing = "escalating"
)

var reviewers = map[string][]string{
	"sam": {"support"}, "sue": {"support"}, "fay": {"finance"}, "bo": {"support", "finance"}, requester: {"finance"},
	manager: {"managers"},
}

func email(name string) string { return name + "@example.com" }

// quorum reports whether two different people can take the seats of support and finance.
func quorum(approvers []string, route routing) bool {
	fits := func(name, group string) bool {
		return slices.Contains(reviewers[name], group) || (name == manager && route == escalating)
	}
	for _, one := range approvers {
		for _, other := range approvers {
			if one != other && fits(one, "support") && fits(other, "finance") {
				return true
			}
		}
	}
	return false
}

// tool is a way to refund.
type tool struct {
	// idempotent means that the shop honours Idempotency-Key, and conditional that the call carries If-Match.
	idempotent, conditional bool
	// reconciled means that Twokey can look a call up, and sideDoor that the call goes to the shop's side door.
	reconciled, sideDoor bool
}

// tools are those that any refund may get.
var tools = func() (all []tool) {
	for bits := range 8 {
		all = append(all, tool{idempotent: bits&1 != 0, conditional: bits&2 != 0, reconciled: bits&4 != 0})
	}
	return all
}()

var sideDoorTool = tool{conditional: true, sideDoor: true}

func (t tool) name() string {
	name := "refund"
	if t.idempotent {
		name += "_idempotent"
	}
	if t.conditional {
		name += "_conditional"
	}
	if t.reconciled {
		name += "_reconciled"
	}
	if t.sideDoor {
		name += "_side_door"
	}
	return name
}

// refund is a tool's arguments. The ticket is the clients' own name for an action.
type refund struct {
	Ticket  string  `json:"ticket"`
	Order   string  `json:"order"`
	Amount  int     `json:"amount"`
	Hurried bool    `json:"hurried"`
	Routing routing `json:"routing"`
}

// The summary is the card alone, which is how a reviewer comes to know what they approve.
const toolText = `
  %[1]s:
    description: Refund part of an order.
    effects: [mutate]
    schema: {type: object}
    targets:
      - name: order
        url: "%[2]s/orders/{{ args.order }}?ticket={{ args.ticket }}"
        headers: {X-Process: "${PROCESS_NAME}"}
        key: "order:{{ args.order }}"
        watch: [card]
    amount: args.amount
    currency: USD
    summary: "{{ targets.order.card }}"
    http:
      method: POST
      url: "%[5]s/refunds?idempotent=%[3]t"
      headers: {X-Process: "${PROCESS_NAME}"}
      timeout: %[4]s
      idempotent: %[3]t`

const reconcileText = `
      reconcile:
        url: "%s/refunds?ticket={{ args.ticket }}&key={{ idempotency_key }}"
        succeeded_when: body.state == "paid"
        failed_when: body.state == "failed"`

const rulesText = `
profiles:
  support: {tools: ["*"]}
rules:
  - {name: small, tools: ["refund*"], when: amount <= %[1]d, decision: allow}
  - {name: huge, when: amount >= %[2]d, decision: deny}
  - {name: large, when: 'amount > %[1]d && args.routing == ""', decision: ask, approvers: &two [{group: support}, {group: finance}]}
  - {name: ordered, when: args.routing == "in order", decision: ask, approvers: *two, in_order: true}
  - {name: escalating, when: args.routing == "escalating", decision: ask, approvers: *two, escalate: {after: %[4]s, to: managers}}
  - {name: hurried, when: args.hurried, decision: ask, expires: %[3]s}
`

func policyText(s *shop) string {
	var text strings.Builder
	fmt.Fprintf(&text, "version: 1\nreview: {expires: %s, run_within: %s, allow_tokens: true}\ntools:", reviewTime, runWithin)
	for _, t := range append(slices.Clone(tools), sideDoorTool) {
		callDoor := s.front
		if t.sideDoor {
			callDoor = s.side
		}
		fmt.Fprintf(&text, toolText, t.name(), s.front.url(), t.idempotent, toolTimeout, callDoor.url())
		if t.conditional {
			text.WriteString("\n      if_match: order")
		}
		if t.reconciled {
			fmt.Fprintf(&text, reconcileText, s.front.url())
		}
	}
	fmt.Fprintf(&text, rulesText, allowed, forbidden, hurriedReview, escalateAfter)
	return text.String()
}
