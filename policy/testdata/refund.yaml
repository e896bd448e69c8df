version: 1
tools:
  refund_order:
    description: Refund part or all of an order.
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
      - name: order
        url: "${SHOP_URL}/orders/{{ args.order_id }}"
        key: "order:{{ targets.order.id }}"
        headers: {Authorization: "Bearer ${SHOP_TOKEN}"}
        watch: [status, refunded]
    amount: args.amount
    currency: targets.order.currency
    summary: "Refund order {{ args.order_id }}"
    require:
      - that: amount <= targets.order.total - targets.order.refunded
        else: That is more than is left to refund.
    http:
      method: POST
      url: "${SHOP_URL}/orders/{{ args.order_id }}/refunds"
      headers: {Authorization: "Bearer ${SHOP_TOKEN}"}
      idempotent: true
      if_match: order
profiles:
  support: {tools: [refund_order]}
rules:
  - name: large-refund
    tools: [refund_order]
    when: amount > 1000
    decision: ask
    approvers: [{group: support, count: 1}, {group: finance, count: 1}]
