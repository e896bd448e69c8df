# Order look-ups, returns and cancellations for a shop like that of tau2-bench's retail domain.
# No call carries an amount: each is worked out from the order.
version: 1

review:
  allow_tokens: true   # the replay's scripted reviewers vote over the API

tools:
  get_order_details:
    description: Look up an order.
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
      headers: &shop {Authorization: "Bearer ${SHOP_TOKEN}"}

  return_delivered_order_items:
    description: Take back items of a delivered order, and refund their prices.
    effects: [mutate]
    irreversible: true
    schema:
      type: object
      required: [order_id, item_ids, payment_method_id]
      additionalProperties: false
      properties:
        order_id: {type: string}
        item_ids: {type: array, minItems: 1, maxItems: 100, items: {type: string}}
        payment_method_id: {type: string}
    targets:
      - &order
        name: order
        url: "${SHOP_URL}/orders/{{ args.order_id }}"
        key: "order:{{ targets.order.order_id }}"
        headers: *shop
        watch: [status, items, payment_history]
      - name: customer
        url: "${SHOP_URL}/customers/{{ targets.order.user_id }}"
        headers: *shop
        watch: ["payment_methods[args.payment_method_id].source"]
        lock: false
    let:
      # An id may appear twice, for two of the same item.
      lines: args.item_ids.map(id, targets.order.items.filter(line, line.item_id == id)[0])
    amount: sum(vars.lines.map(line, line.price))
    currency: USD
    summary: "Return {{ vars.lines.map(line, line.name).join(', ') }} from order {{ args.order_id }}, refunding {{ args.payment_method_id }}"
    require:
      - that: targets.order.status == "delivered"
        else: "Only a delivered order can be returned, and this one is {{ targets.order.status }}."
      - that: >-
          args.item_ids.all(id,
            size(args.item_ids.filter(other, other == id)) <= size(targets.order.items.filter(line, line.item_id == id)))
        else: The order does not hold all of those items.
      - that: >-
          args.payment_method_id == targets.order.payment_history[0].payment_method_id ||
          targets.customer.payment_methods[?args.payment_method_id].source.orValue("") == "gift_card"
        else: A refund goes to the original payment method, or to one of the customer's gift cards.
    http:
      method: POST
      url: "${SHOP_URL}/orders/{{ args.order_id }}/returns"
      headers: *shop
      idempotent: true
      if_match: order

  cancel_pending_order:
    description: Cancel an order that has not been processed, and refund what was paid.
    effects: [mutate]
    irreversible: true
    schema:
      type: object
      required: [order_id, reason]
      additionalProperties: false
      properties:
        order_id: {type: string}
        reason: {enum: [no longer needed, ordered by mistake]}
    targets: [*order]
    amount: "sum(targets.order.payment_history.map(p, p.transaction_type == 'refund' ? -p.amount : p.amount))"
    currency: USD
    summary: "Cancel order {{ args.order_id }} ({{ args.reason }})"
    require:
      - that: targets.order.status == "pending"
        else: "Only a pending order can be cancelled, and this one is {{ targets.order.status }}."
    http:
      method: POST
      url: "${SHOP_URL}/orders/{{ args.order_id }}/cancellation"
      headers: *shop
      idempotent: true
      if_match: order

profiles:
  retail:
    tools: ["*"]

rules:
  - name: small-refund
    tools: &refunds [return_delivered_order_items, cancel_pending_order]
    when: amount <= 100
    decision: allow
  - name: medium-refund
    tools: *refunds
    when: amount > 100 && amount <= 1000
    decision: ask
    message: Refunds above $100 take one reviewer.
  - name: large-refund
    tools: *refunds
    when: amount > 1000
    decision: ask
    message: Refunds above $1,000 take support and finance.
    approvers: [{group: support}, {group: finance}]
