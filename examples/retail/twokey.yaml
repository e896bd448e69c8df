# Every tool of a support agent for a shop like that of tau2-bench's retail domain. README.md explains the choices.
# No call carries an amount: each is worked out from the order. The worker needs SHOP_URL and SHOP_TOKEN.
version: 1

review:
  allow_tokens: true   # the replay's scripted reviewers vote over the API

tools:
  find_user_id_by_email:
    description: Find a customer's id by e-mail address.
    effects: [read]
    schema:
      <<: &closed {type: object, additionalProperties: false}
      required: [email]
      properties: {email: &text {type: string, minLength: 1}}
    http:
      <<: &get
        method: GET
        headers: &shop {Authorization: "Bearer ${SHOP_TOKEN}"}
      url: "${SHOP_URL}/customers/lookup?email={{ args.email }}"

  find_user_id_by_name_zip:
    description: Find a customer's id by name and zip code.
    effects: [read]
    schema: {<<: *closed, required: [first_name, last_name, zip], properties: {first_name: *text, last_name: *text, zip: *text}}
    http:
      <<: *get
      url: "${SHOP_URL}/customers/lookup?first_name={{ args.first_name }}&last_name={{ args.last_name }}&zip={{ args.zip }}"

  get_user_details:
    description: Look up a customer, with their payment methods and order ids.
    effects: [read]
    schema: {<<: *closed, required: [user_id], properties: {user_id: *text}}
    http: {<<: *get, url: "${SHOP_URL}/customers/{{ args.user_id }}"}

  get_order_details:
    description: "Look up an order. Its id starts with #."
    effects: [read]
    schema: {<<: *closed, required: [order_id], properties: {order_id: *text}}
    http: {<<: *get, url: "${SHOP_URL}/orders/{{ args.order_id }}"}

  get_product_details:
    description: Look up a product, with all its variants.
    effects: [read]
    schema: {<<: *closed, required: [product_id], properties: {product_id: *text}}
    http: {<<: *get, url: "${SHOP_URL}/products/{{ args.product_id }}"}

  get_item_details:
    description: Look up one variant of a product.
    effects: [read]
    schema: {<<: *closed, required: [item_id], properties: {item_id: *text}}
    http: {<<: *get, url: "${SHOP_URL}/items/{{ args.item_id }}"}

  calculate:
    description: Work out numbers joined by + - * / and brackets, to two decimals.
    effects: [read]
    schema: {<<: *closed, required: [expression], properties: {expression: *text}}
    http: {<<: *get, url: "${SHOP_URL}/calculator?expression={{ args.expression }}"}

  transfer_to_human_agents:
    description: Hand the case to the shop's staff.
    effects: [mutate]
    schema: {<<: *closed, required: [summary], properties: {summary: *text}}
    summary: Hand the case to the shop's staff
    facts: [{label: Case, value: "{{ args.summary }}"}]
    http:
      <<: &post {method: POST, headers: *shop, idempotent: true}
      url: "${SHOP_URL}/handoffs"

  cancel_pending_order:
    description: Cancel an order that has not been processed, and refund what was paid.
    effects: [mutate]
    irreversible: true
    schema:
      <<: *closed
      required: [order_id, reason]
      properties:
        order_id: *text
        reason: {enum: [no longer needed, ordered by mistake]}
    targets:
      # Not the address: a change to that leaves the approval of a refund or a charge standing.
      - &order
        name: order
        url: "${SHOP_URL}/orders/{{ args.order_id }}"
        key: "order:{{ targets.order.order_id }}"
        headers: *shop
        watch: [status, items, payment_history]
    let: &payments
      paid: "sum(targets.order.payment_history.map(p, p.transaction_type == 'refund' ? -p.amount : p.amount))"
      paid_with: targets.order.payment_history.filter(p, p.transaction_type == "payment").reverse()[0].payment_method_id
    amount: vars.paid
    currency: USD
    summary: "Cancel order {{ args.order_id }}, refunding {{ money(amount, currency) }} to {{ vars.paid_with }}"
    facts:
      - &whose {label: Customer, value: "{{ targets.order.user_id }}"}
      - &contents {label: In the order, value: "{{ targets.order.items.map(line, line.name).join(', ') }}"}
      - {label: Reason, value: "{{ args.reason }}"}
    require:
      - &pending
        that: targets.order.status == "pending"
        else: "Only a pending order can be changed or cancelled, and this one is {{ targets.order.status }}."
      - &paid
        that: vars.paid > 0
        else: The order has been refunded in full.
    http: {<<: *post, url: "${SHOP_URL}/orders/{{ args.order_id }}/cancellation", if_match: order, reference: refund_id}

  return_delivered_order_items:
    description: Take back items of a delivered order, and refund their prices. Name an item twice to return two.
    effects: [mutate]
    irreversible: true
    schema:
      <<: *closed
      required: [order_id, item_ids, payment_method_id]
      properties:
        order_id: *text
        item_ids: &ids {type: array, minItems: 1, maxItems: 100, items: *text}
        payment_method_id: *text
    targets:
      - *order
      # A gift card's balance is checked, not watched: it may move, so long as it still covers the charge.
      # The lock makes two charges to one card take turns, so the second check sees the first charge.
      - &payer
        name: customer
        url: "${SHOP_URL}/customers/{{ targets.order.user_id }}"
        key: "customer:{{ targets.customer.user_id }}"
        headers: *shop
        watch: ["payment_methods[args.payment_method_id].source"]
    let:
      - *payments
      - &lines {lines: "pick(targets.order.items, 'item_id', args.item_ids)"}
      - &method {method: "targets.customer.payment_methods[args.payment_method_id]"}
    amount: sum(vars.lines.map(line, line.price))
    currency: USD
    summary: >-
      Return {{ vars.lines.map(line, line.name).join(", ") }} from order {{ args.order_id }},
      refunding {{ money(amount, currency) }} to {{ args.payment_method_id }}
    facts:
      - *whose
      - {label: Returned, value: "{{ vars.lines.map(line, line.name + ' ' + money(line.price, currency)).join(', ') }}"}
      - &paid_so_far {label: Paid so far, value: "{{ money(vars.paid, currency) }} with {{ vars.paid_with }}"}
    require:
      - &delivered
        that: targets.order.status == "delivered"
        else: "Only a delivered order can be returned or exchanged, and this one is {{ targets.order.status }}."
      - &in_the_order
        that: size(vars.lines) == size(args.item_ids)
        else: The order does not hold all of those items.
      - &own_method
        that: args.payment_method_id in targets.customer.payment_methods
        else: The customer has no such payment method.
      - that: args.payment_method_id == vars.paid_with || vars.method.source == "gift_card"
        else: A refund goes to the original payment method, or to one of the customer's gift cards.
      - that: amount <= vars.paid
        else: &too_much "Only {{ money(vars.paid, currency) }} of the order is left to refund."
    http: {<<: *post, url: "${SHOP_URL}/orders/{{ args.order_id }}/returns", if_match: order, reference: refund_id}

  exchange_delivered_order_items:
    description: Exchange items of a delivered order for other variants, once. item_ids pairs with new_item_ids by position.
    effects: [mutate]
    irreversible: true
    schema: &swap_schema
      <<: *closed
      required: [order_id, item_ids, new_item_ids, payment_method_id]
      properties: {order_id: *text, item_ids: *ids, new_item_ids: *ids, payment_method_id: *text}
    targets: &swap_targets
      - {<<: *order, watch: [status, items, vars.paid]}   # how much was paid matters here, but not how
      - *payer
      - name: new_item
        each: args.new_item_ids
        url: "${SHOP_URL}/items/{{ item }}"
        headers: *shop
        watch: [price, options]
        lock: false
    let: &swap_values
      - *payments
      - *lines
      - *method
      # Positive if the customer pays.
      - difference: sum(targets.new_item.map(new, new.price)) - sum(vars.lines.map(old, old.price))
        swaps: zip(vars.lines, targets.new_item)
        settlement: >-
          vars.difference > 0 ? "charging " + money(amount, currency) + " to " + args.payment_method_id :
          vars.difference < 0 ? "refunding " + money(amount, currency) + " to " + args.payment_method_id :
          "at the same price"
    amount: math.abs(vars.difference)
    currency: USD
    summary: "Exchange {{ vars.lines.map(line, line.name).join(', ') }} from order {{ args.order_id }}, {{ vars.settlement }}"
    facts: &swap_facts
      - *whose
      - label: Old items
        value: "{{ vars.lines.map(i, i.name + ' (' + i.options.map(k, i.options[k]).join(', ') + ') ' + money(i.price, currency)).join('; ') }}"
      - label: New items
        value: "{{ targets.new_item.map(i, i.name + ' (' + i.options.map(k, i.options[k]).join(', ') + ') ' + money(i.price, currency)).join('; ') }}"
      - {label: Paid so far, value: "{{ money(vars.paid, currency) }}"}
    require:
      - *delivered
      - *in_the_order
      - &paired
        that: size(args.new_item_ids) == size(args.item_ids)
        else: Give one new item for each old one.
      - &same_product
        that: vars.swaps.all(swap, swap[1].product_id == swap[0].product_id && swap[1].item_id != swap[0].item_id)
        else: Each new item must be another variant of the same product as the old one.
      - &available
        that: targets.new_item.all(new, new.available)
        else: "Not available: {{ targets.new_item.filter(new, !new.available).map(new, new.item_id).join(', ') }}."
      - *own_method
      - &covered
        that: vars.method.source != "gift_card" || vars.difference <= vars.method.balance
        else: &overdrawn "The gift card holds {{ money(vars.method.balance, currency) }}, which does not cover {{ money(amount, currency) }}."
      - &refundable
        that: -vars.difference <= vars.paid
        else: *too_much
    http: {<<: *post, url: "${SHOP_URL}/orders/{{ args.order_id }}/exchanges", if_match: order}

  modify_pending_order_items:
    description: >-
      Change items of a pending order to other variants. item_ids pairs with new_item_ids by position.
      After this the order cannot be changed or cancelled, so change its address or payment first.
    effects: [mutate]
    irreversible: true
    schema: *swap_schema
    targets: *swap_targets
    let: *swap_values
    amount: math.abs(vars.difference)
    currency: USD
    summary: "Change {{ vars.lines.map(line, line.name).join(', ') }} in order {{ args.order_id }}, {{ vars.settlement }}"
    consequence: After this the order cannot be changed or cancelled. Decide first on any other change to it that is waiting.
    facts: *swap_facts
    require: [*pending, *in_the_order, *paired, *same_product, *available, *own_method, *covered, *refundable]
    http: {<<: *post, url: "${SHOP_URL}/orders/{{ args.order_id }}/item-changes", if_match: order}

  modify_pending_order_payment:
    description: Pay for a pending order with another of the customer's methods, and refund the former one.
    effects: [mutate]
    schema: {<<: *closed, required: [order_id, payment_method_id], properties: {order_id: *text, payment_method_id: *text}}
    targets: [*order, *payer]
    let: [*payments, *method]
    amount: vars.paid
    currency: USD
    summary: >-
      Pay for order {{ args.order_id }} another way,
      charging {{ money(amount, currency) }} to {{ args.payment_method_id }}
      and refunding {{ money(amount, currency) }} to {{ vars.paid_with }}
    facts: [*whose, *contents, *paid_so_far]
    require:
      - *pending
      - *paid
      - *own_method
      - that: args.payment_method_id != vars.paid_with
        else: The order is already paid with that method.
      - that: vars.method.source != "gift_card" || amount <= vars.method.balance
        else: *overdrawn
    http: {<<: *post, url: "${SHOP_URL}/orders/{{ args.order_id }}/payment-changes", if_match: order}

  modify_pending_order_address:
    description: Change where a pending order is sent.
    effects: [mutate]
    schema:
      <<: *closed
      required: [order_id, address1, address2, city, state, zip, country]
      properties:
        order_id: *text
        <<: &address {address1: *text, address2: {type: string}, city: *text, state: *text, zip: *text, country: *text}
    targets: [{<<: *order, watch: [status, address]}]
    let:
      - &addresses
        parts: "['address1', 'address2', 'city', 'state', 'zip', 'country']"
        to: vars.parts.map(part, args[part]).filter(text, text != "").join(", ")
      - from: vars.parts.map(part, targets.order.address[part]).filter(text, text != "").join(", ")
    summary: "Send order {{ args.order_id }} to {{ vars.to }}"
    facts:
      - *whose
      - *contents
      - &from {label: Old address, value: "{{ vars.from }}"}
      - &to {label: New address, value: "{{ vars.to }}"}
    require: [*pending]
    http: {<<: *post, url: "${SHOP_URL}/orders/{{ args.order_id }}/address-changes", if_match: order}

  modify_user_address:
    description: Change a customer's default address. Orders already placed keep theirs.
    effects: [mutate]
    schema:
      <<: *closed
      required: [user_id, address1, address2, city, state, zip, country]
      properties: {user_id: *text, <<: *address}
    targets: [{<<: *payer, url: "${SHOP_URL}/customers/{{ args.user_id }}", watch: [address]}]
    let:
      - *addresses
      - from: vars.parts.map(part, targets.customer.address[part]).filter(text, text != "").join(", ")
    summary: "Change the default address of {{ args.user_id }} to {{ vars.to }}"
    facts: [*from, *to]
    http: {<<: *post, url: "${SHOP_URL}/customers/{{ args.user_id }}/address-changes", if_match: customer}

profiles:
  retail:
    tools: ["*"]

rules:
  - name: handoff
    tools: [transfer_to_human_agents]
    decision: allow
  - name: small-amount
    tools: [cancel_pending_order, return_delivered_order_items, exchange_delivered_order_items, modify_pending_order_payment]
    when: amount <= 100
    decision: allow
  - name: medium-amount
    tools: &money [cancel_pending_order, return_delivered_order_items, exchange_delivered_order_items, modify_pending_order_payment, modify_pending_order_items]
    when: amount > 100 && amount <= 1000
    decision: ask
    message: Amounts above $100 take one reviewer.
  - name: large-amount
    tools: *money
    when: amount > 1000
    decision: ask
    message: Amounts above $1,000 take support and finance.
    approvers: [{group: support}, {group: finance}]
  - name: new-address
    tools: [modify_pending_order_address, modify_user_address]
    decision: ask
    message: A new address decides who gets the goods.
  # If a cheap one ran unasked, it would freeze the order ahead of an address change that waits for review.
  - name: item-change
    tools: [modify_pending_order_items]
    decision: ask
    message: An item change is the last change that an order can have.
