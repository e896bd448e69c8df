version: 1
review: {allow_tokens: true}
tools:
  refund_order: {effects: [mutate], http: {method: POST, url: "${SHOP_URL}/orders/{{ args.order_id }}/refunds"}}
  pay: {effects: [mutate], http: {method: POST, url: "${SHOP_URL}/look"}}
  look: {effects: [read], http: {method: POST, url: "${SHOP_URL}/look"}}
  gush: {effects: [read], http: {method: POST, url: "${SHOP_URL}/gush"}}
  ponder: {effects: [read], http: {method: POST, url: "${SHOP_URL}/look"}}
  hang: {effects: [read], http: {method: POST, url: "${SHOP_URL}/hang", timeout: 10m}}
  stare:
    effects: [read]
    targets: [{name: it, url: "${SHOP_URL}/hang", key: it}]
    http: {method: POST, url: "${SHOP_URL}/look"}
profiles:
  support: {tools: ["*"]}
rules:
  - {name: pay, tools: [pay, refund_order], decision: ask, approvers: [{group: support}, {group: finance}]}
  - {name: costly, tools: [ponder], when: "args.n.all(a, args.n.all(b, args.n.all(c, a + b + c >= 0)))", decision: deny}
