# yaml-language-server: $schema=./twokey.schema.json
# Twokey's policy: which tools exist, who may propose them, and when people must approve.
# Check it with `twokey policy check`. A running server reloads it on SIGHUP.
version: 1

review:
  expires: 24h          # how long people have to decide
  run_within: 15m       # how long an approval stays good
  allow_tokens: false   # true lets people vote over the API as well as in the console

# ${NAME} comes from the environment of twokey-server, or of the workers if you run any. Agents never see it.
tools:
  get_order:
    description: Look up an order by its id.
    effects: [read]
    schema:
      type: object
      required: [order_id]
      additionalProperties: false
      properties:
        order_id: {type: string}
    http:
      method: GET
      url: "${SHOP_URL}/orders/{{ args.order_id }}"
      headers: {Authorization: "Bearer ${SHOP_TOKEN}"}

  refund_order:
    description: Refund an order, in part or in full.
    effects: [mutate]
    irreversible: true
    schema:
      type: object
      required: [order_id, amount]
      additionalProperties: false
      properties:
        order_id: {type: string}
        amount: {type: number, exclusiveMinimum: 0}
    # A target is read for the reviewers, and again just before the call.
    # If it has changed by then, the approvals are void.
    targets:
      - name: order
        url: "${SHOP_URL}/orders/{{ args.order_id }}"
        headers: {Authorization: "Bearer ${SHOP_TOKEN}"}
        # watch: [status, refunded]   # only these fields count as a change
    amount: args.amount
    currency: USD
    summary: "Refund order {{ args.order_id }}"
    consequence: A refund cannot be taken back.
    # require:                        # refused before anyone is asked
    #   - that: amount <= targets.order.total - targets.order.refunded
    #     else: The order has less than that left to refund.
    http:
      method: POST                    # the body is the arguments, as JSON
      url: "${SHOP_URL}/orders/{{ args.order_id }}/refunds"
      headers: {Authorization: "Bearer ${SHOP_TOKEN}"}
      # idempotent: true              # only if your endpoint honours Idempotency-Key
      # if_match: order               # only if it sends ETags and honours If-Match

# Each agent has one profile. Where no rule matches, reads run and everything else takes one reviewer.
profiles:
  support:
    tools: [get_order, refund_order]

# Every matching rule counts, and the strictest wins: deny, then ask, then allow.
rules:
  - name: large-refund
    tools: [refund_order]
    when: amount > 100
    decision: ask
    message: Refunds above $100 take two people.
    approvers: [{count: 2}]           # or by group: [{group: support}, {group: finance}]
