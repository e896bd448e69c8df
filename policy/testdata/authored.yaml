version: 1
files: {}
upstreams: {crm: {command: [crm]}}
tools:
  refund: {stripe: {api_key: "${KEY}", base_url: "${STRIPE}"}}
  pay:
    effects: [mutate]
    sensitive: [iban]
    targets:
      - {name: payee, url: "https://bank.example/payees/{{ args.to }}"}
      - {name: bills, each: "args.?bills.orValue([])", url: "https://bank.example/bills/{{ item }}"}
    amount: args.amount
    currency: targets.payee.currency
    http: {method: POST, url: "https://bank.example/pay"}
profiles:
  clerk: {tools: ["*"]}
  intern: {tools: [pay]}
rules:
  - {name: petty, tools: [pay], when: amount <= 10, decision: allow}
  - {name: daily, tools: [pay], over: {per: args.to, window: 1d, amount: 100}, decision: ask, approvers: [{count: 3}]}
  - {name: busy, tools: [pay], over: {window: 90m, count: 5}, decision: ask, approvers: [{group: finance}]}
  - {name: exact, tools: [pay], when: args.to == 9007199254740993, decision: deny, message: Not them.}
  - {name: overdue, tools: [pay], when: "targets.bills.exists(b, b.late)", decision: deny}
  - {name: fraud, tools: [pay], when: has(args.iban) && args.iban != "", hook: {url: "https://fraud.example/"}}
  - {name: boss, tools: [pay], profiles: [intern], when: on_behalf_of == "bo@example.com" && untrusted, decision: deny}
  - {name: big-file, tools: [write_file], when: targets.file.size > 4, decision: deny}
