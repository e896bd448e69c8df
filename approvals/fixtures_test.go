package approvals_test

// shopTools is the policy of every test, less its rules.
const shopTools = `
version: 1
review: {expires: 24h, run_within: 15m, allow_tokens: false}
tools:
  lookup:
    description: Look up an order.
    effects: [read]
    schema: {type: object}
    http: {method: GET, url: "SHOP/tools/lookup/"}
  notify:
    description: Send a message. It has no target.
    effects: [mutate]
    schema: {type: object, properties: {to: {type: array}}}
    http: {method: POST, url: "SHOP/tools/notify/"}
  refund:
    description: Refund part of an order.
    effects: [mutate]
    irreversible: true
    repeatable: true
    schema: {type: object, required: [order, amount], properties: {order: {type: string}, amount: {type: number}}}
    targets:
      - name: order
        url: "SHOP/orders/{{ args.order }}"
        key: "order:{{ targets.order.id }}"
        watch: [card]
    amount: args.amount
    currency: targets.order.currency
    summary: "Refund order {{ args.order }}"
    require:
      - that: amount <= targets.order.total - targets.order.refunded
        else: That is more than is left to refund.
    http:
      method: POST
      url: "SHOP/tools/refund/{{ args.order }}?region={{ targets.order.region }}"
      headers: {Authorization: "Bearer ${SHOP_TOKEN}"}
      timeout: 2m
      idempotent: false
      # if_match: order
  merge:
    description: Merge one order into another.
    effects: [mutate]
    schema: {type: object}
    targets:
      - {name: from, url: "SHOP/orders/{{ args.from }}", key: "order:{{ targets.from.id }}", watch: [card]}
      - {name: into, url: "SHOP/orders/{{ args.into }}", key: "order:{{ targets.into.id }}", watch: [card], lock: true}
    http: {method: POST, url: "SHOP/tools/merge/"}
profiles:
  support: {tools: ["*"]}
  sales: {tools: [lookup, refund]}
rules:
  - {name: chores, tools: [notify, merge], decision: allow}
`

// Rules to append to shopTools. With none, a refund needs any one reviewer.
const (
	allowSmall = `
  - {name: small, tools: [refund], when: amount <= 100, decision: allow}`
	askLarge = `
  - name: large
    tools: [refund]
    when: amount > 1000
    decision: ask
    message: Large refunds need support and finance.
    approvers: [{group: support, count: 1}, {group: finance, count: 1}]
    expires: 4h`
	askTwo = `
  - {name: two, tools: [refund], decision: ask, approvers: [{count: 2}]}`
	denyRefunds = `
  - {name: frozen, tools: [refund], decision: deny, message: Refunds are frozen.}`

	usualRules = allowSmall + askLarge
)

// Refunds that usualRules allows, sends to any one reviewer, and sends to support and finance.
const (
	small  = 10
	medium = 500
	large  = 1250.5
)

// edit replaces a piece of shopTools.
type edit struct{ old, new string }

var (
	idempotent = edit{"idempotent: false", "idempotent: true"}
	// guarded is the default for a tool with an amount. Most tests make the same refund twice on purpose.
	guarded     = edit{"repeatable: true", "repeatable: false"}
	conditional = edit{"# if_match", "if_match"}
)

const shopToken = "the-shop's-own-secret"
