# twokey policy test examples/stripe/twokey.test.yaml
policy: twokey.yaml

cases:
  - &refund
    name: a small refund runs unasked
    profile: billing
    tool: refund_payment
    arguments: {charge: ch_1, amount: 19.99}
    targets:
      # Amounts are in major units, as rules see them.
      charge: &charge
        {id: ch_1, status: succeeded, captured: true, disputed: false, livemode: true,
         currency: USD, amount_captured: 2000, amount_refunded: 0, refundable: 2000}
    expect: {decision: allow, rules: [small-refund], amount: 19.99, currency: USD}

  - <<: *refund
    name: with no amount it is the whole charge, which takes two
    arguments: {payment_intent: pi_1}
    expect: {decision: ask, approvals: 2, amount: 2000}

  - <<: *refund
    name: blocking the customer takes a reviewer
    arguments: {charge: ch_1, amount: 5, reason: fraudulent}
    expect: {decision: ask, rules: [small-refund, fraud]}

  - <<: *refund
    name: a disputed charge is not refunded
    targets:
      charge: {<<: *charge, disputed: true}
    expect: {decision: deny, code: requirement_failed}
