version: 1

review:
  allow_tokens: true

tools:
  get_order:
    effects: [read]
    http:
      method: GET
      url: "${SHOP_URL}/orders/{{ args.order_id }}"
      headers: &shop {Authorization: "Bearer ${SHOP_TOKEN}"}

  refund_order: &refund
    effects: [mutate]
    irreversible: true
    schema:
      type: object
      required: [order_id, amount]
      properties:
        order_id: {type: string}
        amount: {type: number, exclusiveMinimum: 0}
    targets:
      - name: order
        url: "${SHOP_URL}/orders/{{ args.order_id }}"
        key: "order:{{ targets.order.order_id }}"
        headers: *shop
        watch: [status, refunded]
    amount: args.amount
    currency: targets.order.currency
    summary: "Refund order {{ args.order_id }}"
    consequence: The customer is paid at once.
    facts: [{label: Order status, value: "{{ targets.order.status }}"}]
    editable: [amount]
    reject_reasons: [The goods have not come back.]
    require:
      - that: amount <= targets.order.total - targets.order.refunded
        else: That much is not left.
    http: &call
      method: POST
      url: "${SHOP_URL}/orders/{{ args.order_id }}/refunds"
      headers: *shop
      idempotent: true
      if_match: order
      reference: refund_id

  # The same call, to an endpoint that is not known to honour Idempotency-Key.
  refund_once:
    <<: *refund
    http:
      <<: *call
      idempotent: false

profiles:
  support:
    tools: ["*"]

rules:
  - name: small-refund
    tools: ["refund_*"]
    when: amount <= 100
    decision: allow
  - name: large-refund
    tools: ["refund_*"]
    when: amount > 1000
    decision: ask
    message: Large refunds take support and finance.
    approvers: [{group: support}, {group: finance}]
