# The demo's policy. Edit this copy and send the server SIGHUP to see pending requests follow it.
version: 1

review:
  expires: 24h
  run_within: 15m

tools:
  get_order:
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
      - &order
        name: order
        url: "${SHOP_URL}/orders/{{ args.order_id }}"
        key: "order:{{ targets.order.order_id }}"
        headers: *shop
        watch: [status, total, refunded]
    amount: args.amount
    currency: targets.order.currency
    summary: "Refund order {{ args.order_id }} to {{ targets.order.payment_history[0].payment_method_id }}"
    consequence: The customer is paid at once. The shop cannot take it back.
    facts: &facts
      - {label: Paid, value: "{{ money(targets.order.total, currency) }}"}
      - {label: Refunded so far, value: "{{ money(targets.order.refunded, currency) }}"}
      - {label: Order status, value: "{{ targets.order.status }}"}
      - {label: Customer, value: "{{ targets.order.user_id }}"}
    editable: [amount]
    reject_reasons:
      - The goods have not come back yet.
      - It is outside the return window.
      - Offer a replacement first.
    require:
      - that: amount <= targets.order.total - targets.order.refunded
        else: "Only {{ money(targets.order.total - targets.order.refunded, currency) }} is left to refund on this order."
    http:
      method: POST
      url: "${SHOP_URL}/orders/{{ args.order_id }}/refunds"
      headers: *shop
      idempotent: true
      if_match: order
      reference: refund_id

  cancel_order:
    description: Cancel an order that has not shipped, and refund it.
    effects: [mutate]
    irreversible: true
    schema:
      type: object
      required: [order_id]
      additionalProperties: false
      properties:
        order_id: {type: string}
    targets: [*order]
    amount: targets.order.total - targets.order.refunded
    currency: targets.order.currency
    summary: "Cancel order {{ args.order_id }} and refund it"
    consequence: The order will not ship, and the customer is paid at once.
    facts: *facts
    require:
      - that: targets.order.status == "pending"
        else: "This order is {{ targets.order.status }}, so it cannot be cancelled."
    http:
      method: POST
      url: "${SHOP_URL}/orders/{{ args.order_id }}/cancellation"
      headers: *shop
      # Not marked idempotent, so a call whose answer is lost is not sent again: a person looks into it.
      if_match: order
      reference: refund_id

files: {}

commands:
  allow: [cat, ls, wc, head]

screen:
  injection: flag
  card_number: ask

profiles:
  support:
    tools: ["*_order"]
  coding:
    tools: [read_file, write_file, list_directory, delete_file, run_shell]
    budget:
      steps: 25
      calls: {write_file: 10, run_shell: 5}
      tokens: 200000
      cost: 2
      time: 24h
      approvals: 6
      repeats: 3

rules:
  - name: small-refund
    tools: &refunds [refund_order, cancel_order]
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
    message: Refunds above $1,000 take support, and then finance.
    approvers: [{group: support}, {group: finance}]
    in_order: true
    expires: 4h
  - name: signed-refund
    tools: *refunds
    when: amount > 5000
    decision: ask
    message: Above $5,000, each approval is signed with a passkey.
    passkey: true
  - name: split-refunds
    tools: *refunds
    when: amount <= 100
    over: {per: targets.order.order_id, window: 24h, amount: 100}
    decision: ask
    message: Small refunds on this order have passed $100 in a day.
  - name: new-file
    tools: [write_file]
    when: "!targets.file.exists"
    decision: allow
  - name: change-file
    tools: [write_file]
    when: targets.file.exists
    decision: ask
    message: A change to a file that exists takes one reviewer.
    grant: {scope: tool, expires: 30m}
  - name: command
    tools: [run_shell]
    decision: ask
    message: Every command takes one reviewer.
    grant: {scope: call, expires: 30m}
