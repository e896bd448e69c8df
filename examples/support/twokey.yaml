# A support agent that looks up and refunds orders. The worker needs SHOP_URL and SHOP_TOKEN.
#   twokey agent add support-bot --profile support
version: 1

tools:
  get_order:
    description: Look up an order by its id.
    effects: [read]
    schema:
      type: object
      required: [order_id]
      additionalProperties: false
      properties: {order_id: {type: string}}
    http:
      method: GET
      url: &order "${SHOP_URL}/orders/{{ args.order_id }}"
      headers: &shop {Authorization: "Bearer ${SHOP_TOKEN}"}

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
    targets:
      - {name: order, url: *order, headers: *shop, key: "order:{{ targets.order.order_id }}", watch: [status, refunded]}
    amount: args.amount
    currency: targets.order.currency
    summary: "Refund order {{ args.order_id }}"
    require:
      - that: amount <= targets.order.total - targets.order.refunded
        else: The order has less than that left to refund.
    http:
      method: POST
      url: "${SHOP_URL}/orders/{{ args.order_id }}/refunds"
      headers: *shop

# Open each run with the customer's message as its task, and the screen sees that too.
screen:
  injection: ask
  ssn: deny
  card_number: deny

profiles:
  support:
    tools: [get_order, refund_order]
    budget:               # one run for each ticket
      steps: 30
      calls: {refund_order: 2}
      approvals: 3
      repeats: 3
      cost: 2.00
      runs_per_hour: 600

rules:
  - name: small-refund
    tools: [refund_order]
    when: currency == "USD" && amount <= 50
    decision: allow
  - name: split-refunds
    tools: [refund_order]
    over: {per: targets.order.order_id, window: 24h, amount: 50}
    decision: ask
  - name: large-refund
    tools: [refund_order]
    when: currency != "USD" || amount > 1000
    decision: ask
    message: Large and foreign refunds need support and finance.
    approvers: [{group: support}, {group: finance}]
  # Your own service can tighten any of this:
  # - name: fraud-check
  #   tools: [refund_order]
  #   hook: {url: "${FRAUD_URL}/check"}
