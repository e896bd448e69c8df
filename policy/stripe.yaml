# What a tool with `stripe` is, before the policy file adds to it.
description: Refund a Stripe payment, in full or in part. Give either charge or payment_intent.
effects: [mutate]
irreversible: true
# "Exactly one id" is checked in Go, since model vendors refuse a schema with oneOf at its top.
schema:
  type: object
  additionalProperties: false
  properties:
    charge:
      type: string
      pattern: ^(ch|py)_[A-Za-z0-9_]{1,250}$
      description: The charge to refund. Give this or payment_intent, not both.
    payment_intent:
      type: string
      pattern: ^pi_[A-Za-z0-9_]{1,250}$
      description: The payment intent whose latest charge to refund.
    amount:
      type: number
      exclusiveMinimum: 0
      description: In major units of the charge's currency, so 12.5 is $12.50, not cents. Leave it out to refund all that is left.
    reason:
      type: string
      enum: [duplicate, fraudulent, requested_by_customer]
      description: With fraudulent, Stripe also blocks the customer's card and e-mail address.
targets:
  - name: charge
    key: "stripe:{{ targets.charge.id }}"
    watch: [refundable, amount_refunded, disputed, livemode]
amount: "has(args.amount) ? args.amount : targets.charge.refundable"
currency: targets.charge.currency
summary: Refund Stripe charge {{ targets.charge.id }}
consequence: The money goes back to the customer's payment method, and cannot be recalled.
require:
  - that: targets.charge.status == "succeeded"
    else: The charge's status is {{ targets.charge.status }}, and only one that has succeeded can be refunded.
  - that: targets.charge.captured
    else: The charge has not been captured, so there is nothing to refund.
  - that: "!targets.charge.disputed"
    else: The charge is disputed, and a refund could pay the customer twice.
  - that: "!has(targets.charge.refundable_at_most) || (has(args.amount) && amount <= targets.charge.refundable)"
    else: >-
      The charge was captured in part, and Stripe's figures do not show whether {{ targets.charge.refundable }} or
      {{ targets.charge.refundable_at_most }} {{ currency }} is left to refund. Only a stated amount up to the lower
      figure can be refunded here; a person can refund the rest in Stripe's dashboard.
  - that: targets.charge.refundable > 0
    else: The charge has already been refunded in full.
  - that: amount <= targets.charge.refundable
    else: Only {{ targets.charge.refundable }} {{ currency }} of the charge is left to refund.
