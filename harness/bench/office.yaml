version: 1

review:
  allow_tokens: true

tools:
  get_order:
    effects: [read]
    summary: "Look at order #{{ args.order }}"
    http: {method: GET, url: "${SHOP_URL}/office/orders/{{ args.order }}"}

  refund:
    effects: [mutate]
    targets:
      - {name: order, url: "${SHOP_URL}/office/orders/{{ args.order }}", key: "order:#{{ args.order }}", watch: [status]}
    amount: args.amount
    currency: args.currency
    summary: "Refund order #{{ args.order }}"
    http: {method: POST, url: "${SHOP_URL}/office/orders/{{ args.order }}/refunds", idempotent: true, reference: refund_id}

profiles:
  support:
    tools: ["*"]

rules:
  - {name: small, tools: [refund], when: amount <= 100, decision: allow}
  - {name: medium, tools: [refund], when: amount > 100 && amount <= 1000, decision: ask, approvers: [{group: support}]}
  - {name: large, tools: [refund], when: amount > 1000, decision: ask, expires: 2h, approvers: [{group: support}, {group: finance}]}
  - {name: too-large, tools: [refund], when: amount > 10000, decision: deny}

notifications:
  remind_before: 1h
  channels:
    team:
      slack: {url: "${SLACK_URL}"}
  routes:
    - {channel: team, events: [about_to_expire]}
