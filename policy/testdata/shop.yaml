version: 1

review:
  expires: 24h          # comments after values must not reach them
  run_within: 15m
  allow_tokens: false

tools:
  get_order:
    description: Fetch one order.
    effects: [read]                       # after a list, too
    schema: {type: object, required: [order_id], properties: {order_id: {type: string}}}
    http: {method: GET, url: "https://shop.example/orders/{{ args.order_id }}"}

  refund_order:
    description: Pay money back.
    effects: [mutate]
    irreversible: true
    schema:
      type: object
      required: [order_id, amount]
      additionalProperties: false
      properties:
        order_id: {type: string}
        amount: {type: number, exclusiveMinimum: 0}
    targets:                              # and after a key
      - name: order
        url: "https://shop.example/orders/{{ args.order_id }}"
        key: "order:{{ targets.order.id }}"     # and after quotes
        headers: {Authorization: "Bearer ${SHOP_TOKEN}"}
        watch: [status, refunded, payment.id]
    amount: args.amount                   # and after an expression
    currency: targets.order.currency
    summary: "Pay back {{ args.order_id }} on {{ targets.order.payment.id }}"
    consequence: A refund is final.
    require:
      - that: amount <= targets.order.total - targets.order.refunded
        else: The order has less left than that.
    http:
      method: POST
      url: "https://shop.example/orders/{{ args.order_id }}/refunds"
      headers: {Authorization: "Bearer ${SHOP_TOKEN}"}
      timeout: 30s
      idempotent: true
      if_match: order

profiles:
  support:
    tools: ["get_*", refund_order]
    deny_tools: []
    effects: {read: allow, write: ask, network: ask, mutate: ask}

rules:
  - name: small-refund
    tools: [refund_order]
    when: currency == "USD" && amount <= 100
    decision: allow
  - name: large-refund
    tools: [refund_order]
    when: currency != "USD" || amount > 1000
    decision: ask
    message: Two teams must agree.
    approvers: [{group: support, count: 1}, {group: finance, count: 1}]
    expires: 4h
  - name: split-refunds
    tools: [refund_order]
    over: {per: targets.order.id, window: 24h, amount: 100}
    decision: ask
    approvers: [{count: 1}]
