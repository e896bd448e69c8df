package web

import (
	"fmt"
	"net/url"
	"testing"

	"github.com/twokey/twokey/approvals/inbox"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

const editablePolicy = `
version: 1
tools:
  pay:
    effects: [mutate]
    schema:
      type: object
      $defs: {speed: {enum: [slow, fast, 3]}}
      properties:
        amount: {type: number}
        cents: {type: integer}
        note: {type: string}
        letter: {type: string}
        raw: {type: string}
        due: {type: string, format: date}
        urgent: {type: boolean}
        speed: {$ref: "#/$defs/speed"}
        tags: {type: array, items: {type: string}}
        address: {type: object}
    editable: [amount, cents, note, letter, raw, due, urgent, speed, tags, address]
    amount: args.amount
    currency: '"EUR"'
    http: {method: POST, url: "https://shop.example/pay"}
`

func editableCard(t *testing.T, arguments string) CardView {
	t.Helper()
	loaded, err := policy.Load([]byte(editablePolicy))
	testenv.Must(t, err)
	action := &models.Action{Arguments: []byte(arguments), AmountMinor: 1250, Currency: "EUR"}
	return CardView{Card: &inbox.Card{Action: action, Editable: loaded.EditableArguments("pay")}}
}

func TestEachArgumentGetsAFieldForItsTypeThatChangesNothingByItself(t *testing.T) {
	t.Parallel()
	const all = `{"address":{"zip":"007"},"amount":12.5,"cents":-3,"due":"2027-01-31","letter":"a\nb","note":" 12 ","raw":"a\rb",` +
		`"speed":3,"tags":["a","b c"],"urgent":false}`
	for arguments, want := range map[string][]string{
		all: {
			"amount.amount text 0", "number.cents text 0", "text.note text 0", "text.letter  0", "json.raw  0",
			"text.due date 0", "json.urgent  2", "json.speed  3", "lines.tags  0", "json.address  0",
		},
		"{}": {
			"amount.amount text 0", "number.cents text 0", "text.note text 0", "text.letter text 0", "text.raw text 0",
			"text.due date 0", "json.urgent  3", "json.speed  4", "lines.tags  0", "json.address  0",
		},
	} {
		card, form := editableCard(t, arguments), url.Values{"comment": {"Why"}}
		var got []string
		for _, f := range card.editFields() {
			got = append(got, fmt.Sprint(f.name(), " ", f.inputType, " ", len(f.choices)))
			form.Set(f.name(), f.value)
		}
		testenv.Equal(t, got, want)
		edited, err := EditedArguments(form, card.Action)
		testenv.Must(t, err)
		testenv.Equal(t, string(edited), arguments)
	}
}

func TestTheEditFormReadsWhatPeopleType(t *testing.T) {
	t.Parallel()
	action := editableCard(t, `{"amount":12.5,"cents":1}`).Action
	for _, c := range []struct{ field, typed, want string }{
		{"amount.amount", "1.250,50 €", `{"amount":1250.5}`},
		{"amount.amount", "$200", "is in USD, and this amount is in EUR"},
		{"amount.amount", "1.250", "thousands or decimals"},
		{"amount.amount", " ", "For “amount”, a value is needed"},
		{"number.cents", "-1,250", `{"cents":-1250}`},
		{"number.cents", "€2", "not a plain number"},
		{"number.cents", "true", "not a plain number"},
		{"text.letter", "a\r\nb", `{"letter":"a\nb"}`},
		{"lines.tags", " a \r\n\r\nb\r\n", `{"tags":["a","b"]}`},
		{"json.address", "{zip: 1}", "not valid JSON"},
	} {
		edited, err := EditedArguments(url.Values{c.field: {c.typed}}, action)
		if err != nil {
			testenv.Contains(t, err.Error(), c.want)
		} else {
			testenv.Equal(t, string(edited), c.want)
		}
	}
}

func TestARefusedEditDoesNotUndoAColleagues(t *testing.T) {
	t.Parallel()
	stale, form := editableCard(t, `{"amount":12.5,"note":"A"}`), url.Values{"amount.amount": {"20"}, "text.note": {"A"}}
	for _, f := range stale.editFields() {
		form.Add("edit_key", stale.editKey(f))
	}
	fresh := editableCard(t, `{"amount":12.5,"note":"B"}`)
	fresh.Refusal.Form = form
	testenv.Equal(t, []string{fresh.editFields()[0].value, fresh.editFields()[2].value}, []string{"20", "B"})
}
