version: 1
review: {allow_tokens: true}
files: {}
upstreams:
  shop: {url: "${SHOP_URL}/mcp"}
tools:
  look: {effects: [read], http: {method: POST, url: "${SHOP_URL}/look"}}
  note: {effects: [mutate], http: {method: POST, url: "${SHOP_URL}/look"}}
  credit: {effects: [mutate], amount: args.amount, currency: USD, http: {method: POST, url: "${SHOP_URL}/look"}}
  pay: {effects: [mutate], http: {method: POST, url: "${SHOP_URL}/look"}}
  close_ledger:
    effects: [mutate]
    targets: [{name: ledger, url: "${SHOP_URL}/ledgers/{{ args.bytes }}", key: "ledger:{{ args.n }}"}]
    http: {method: POST, url: "${SHOP_URL}/look"}
  local: {run_by: agent, effects: [read]}
  shop_echo: {upstream: shop, effects: [read]}
profiles:
  support: {tools: ["*"]}
  budgeted: {tools: ["*"], budget: {steps: 1000000, calls: {note: 1000000}, approvals: 1000, repeats: 3}}
rules:
  - {name: routine, tools: [note, credit, write_file], decision: allow}
  - {name: total, tools: [credit], over: {per: args.customer, window: 1d, amount: 1000000}, decision: ask, approvers: [{group: finance}]}
  - {name: reviewed, tools: [pay, close_ledger], decision: ask, approvers: [{group: support}, {group: finance}]}
