package approvals_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/masking"
	"github.com/twokey/twokey/internal/testenv"
)

const (
	ibanRefund = `{"order": "a", "amount": 500, "iban": "de89370400440532013000"}`
	// ibanEcho is the shop's answer, with the account in groups.
	ibanEcho = `{"id": "to DE89-3704-0044-0532-0130-00", "account": "DE89 3704 0044 0532 0130 00"}`
)

var sensitiveIBAN = edit{`summary: "Refund order {{ args.order }}"`, `summary: "Refund to {{ args.iban.upperAscii() }}"
    sensitive: [iban]
    facts: [{label: Account, value: "{{ args.iban.upperAscii() }}"}]`}

func TestASensitiveValueIsMaskedInAnyCaseAndGrouping(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		w.publish(`
  - {name: account, tools: [refund], decision: ask, message: "To {{ args.iban.upperAscii() }}"}`, sensitiveIBAN,
			edit{"properties: {order:", "properties: {iban: {type: string}, order:"})
		a := w.propose(proposal("refund", ibanRefund))
		w.approveSaying(a, w.rex, "DE89 3704 0044 0532 0130 00 is hers")
		w.shop.next(performAndAnswer(http.StatusOK, ibanEcho))
		a = w.is(w.process(a), api.StatusSucceeded)
		testenv.Equal(t, []string{a.Summary, a.Reference}, []string{"Refund to ••••", "to ••••"})
		testenv.Contains(t, string(a.Output), "DE89 3704")

		// Only the action's own row and what the card shows hold the value.
		testenv.Equal(t, w.tablesHolding("DE89"), []string{"actions", "revisions"})
		a.LateAnswer = "Attempt 1 reported late: DE89 3704 0044 0532 0130 00."
		safe := masking.Action(a)
		shown := fmt.Sprintf("%+v %s %s", *safe, safe.Arguments, safe.Output)
		testenv.Lacks(t, strings.ToLower(shown), "de89 ", "de89-", "de8937")
		testenv.Must(t, w.reconcile())
	})
}

func TestEventsThatMaskOnlyExactSpellingsStillVerify(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		// With nothing sensitive, the echo is logged as a mask of exact spellings left it.
		w.shop.next(performAndAnswer(http.StatusOK, ibanEcho))
		a := w.is(w.process(w.approve(w.propose(proposal("refund", ibanRefund)), w.rex)), api.StatusSucceeded)
		w.set(a, "sensitive", `["iban"]`)
		testenv.Must(t, w.reconcile())

		w.set(a, "reference", "to DE89-3704-0044-0532-0130-01")
		testenv.Contains(t, fmt.Sprint(w.reconcile()), "its reference")
		w.set(a, "output", []byte(strings.Replace(ibanEcho, "0130 00", "0130 01", 1)))
		testenv.Contains(t, fmt.Sprint(w.reconcile()), "its output was changed")
	})
}
