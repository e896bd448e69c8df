# An agent that refunds Stripe payments. The worker needs STRIPE_KEY, and STRIPE_URL=https://api.stripe.com.
#   twokey agent add billing-bot --profile billing
version: 1

tools:
  refund_payment:
    stripe: {api_key: "${STRIPE_KEY}", base_url: "${STRIPE_URL}"}
    editable: [amount, reason]
    facts:
      - {label: Paid, value: "{{ targets.charge.amount_captured }} {{ currency }}"}
      - {label: Already refunded, value: "{{ targets.charge.amount_refunded }} {{ currency }}"}
      - {label: Mode, value: "{{ targets.charge.livemode ? 'Live' : 'Test' }}"}

profiles:
  billing:
    tools: [refund_payment]

# What no rule matches needs any one reviewer.
rules:
  - name: small-refund
    tools: [refund_payment]
    when: currency == "USD" && amount <= 50
    decision: allow
  - name: split-refunds
    tools: [refund_payment]
    over: {per: targets.charge.id, window: 24h, amount: 50}
    decision: ask
  - name: fraud
    tools: [refund_payment]
    when: has(args.reason) && args.reason == "fraudulent"
    decision: ask
    message: This also blocks the customer.
  - name: large-refund
    tools: [refund_payment]
    when: currency != "USD" || amount > 1000
    decision: ask
    message: Large and foreign refunds need support and finance.
    approvers: [{group: support}, {group: finance}]
