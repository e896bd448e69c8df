package policy_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/calls"
)

func keysOf(assessment *policy.Assessment) []string {
	var keys []string
	for _, target := range assessment.Facts.Targets {
		keys = append(keys, target.Key)
	}
	return keys
}

func TestALaterTargetUsesAnEarlierOne(t *testing.T) {
	t.Parallel()
	assessment := assess(t, oneTool(`targets:
  - {name: order, url: "https://shop.example/orders/{{ args.id }}"}
  - {name: user, url: "https://shop.example/users/{{ targets.order.user }}", key: "user:{{ targets.user.id }}", lock: false}`),
		`{"id":1}`, shop{"/orders/1": `{"user":"ann"}`, "/users/ann": `{"id":7}`})
	testenv.Equal(t, keysOf(assessment), []string{"https://shop.example/orders/1", "user:7"})
	order, user := assessment.Facts.Targets[0], assessment.Facts.Targets[1]
	testenv.Equal(t, []bool{order.Lock, user.Lock}, []bool{true, false})
	testenv.Equal(t, string(order.State()), `{"user":"ann"}`)
}

func TestWatchEntriesReadTheDocument(t *testing.T) {
	t.Parallel()
	documents := shop{"/doc": `{"amount":5,"currency":"EUR","type":"sale","item":"hat","tool":"saw","card-type":"visa","gone":null,
		"id":9007199254740993,"payment_methods":{"gift":{"balance":12.5}},"lines":[{"sku":"a"},{}]}`}
	for entry, want := range map[string]string{
		"[amount, currency, type, item, tool]":   `[5,"EUR","sale","hat","saw"]`,
		"id":                                     "9007199254740993",
		"absent":                                 "null",
		"absent.deeper[0].still":                 "null",
		"gone.deeper":                            "null",
		"payment_methods[args.x]":                `{"balance":12.5}`,
		"payment_methods[args.x].balance":        "12.5",
		"payment_methods[args.absent]":           "null",
		"payment_methods['card'].balance":        "null",
		"payment_methods.?card.balance":          "null",
		"payment_methods.?gift.balance":          "12.5",
		"payment_methods.?card.orValue(1)":       "1",
		"payment_methods[?args.x].balance":       "12.5",
		"lines[0].sku":                           `"a"`,
		"lines[5]":                               "null",
		"lines.map(item, item.sku)":              `["a",null]`,
		"size(lines) + math.abs(amount)":         "7",
		"[has(payment_methods.gift), has(no.x)]": "[true,false]",
		"targets.doc['card-type']":               `"visa"`,
	} {
		t.Run(entry, func(t *testing.T) {
			t.Parallel()
			source := oneTool(fmt.Sprintf(`targets: [{name: doc, url: "https://shop.example/doc", watch: [%q]}]`, entry))
			testenv.Equal(t, string(assess(t, source, `{"x":"gift"}`, documents).Facts.Targets[0].Watched[entry]), want)
		})
	}
}

func TestAWatchEntryOfTheWrongShapeDenies(t *testing.T) {
	t.Parallel()
	source := oneTool(`targets: [{name: doc, url: "https://shop.example/doc", watch: [lines.sku]}]`)
	_, err := try(t, source, "{}", shop{"/doc": `{"lines":[{"sku":"a"}]}`})
	refused(t, err, api.CodePolicyError, "a list has no field sku")
}

var eachProduct = oneTool(`targets:
  - name: products
    each: args.ids
    url: https://shop.example/{{ item }}
    key: "{{ item }}={{ targets.products.id }}"
    watch: ["stock[item]"]
summary: "{{ targets.products.map(p, p.id) }}"`)

func TestEachReadsOneDocumentPerItem(t *testing.T) {
	t.Parallel()
	documents := shop{"/a": `{"id":1,"stock":{"a":3}}`, "/b": `{"id":2}`}
	assessment := assess(t, eachProduct, `{"ids":["b","a","b"]}`, documents)
	testenv.Equal(t, assessment.Facts.Summary, "[2,1,2]")
	testenv.Equal(t, keysOf(assessment), []string{"b=2", "a=1", "b=2"})
	testenv.Equal(t, string(assessment.Facts.Targets[1].State()), `{"stock[item]":3}`)
	testenv.Equal(t, assess(t, eachProduct, `{"ids":[]}`, documents).Facts.Summary, "[]")
}

func TestEachRefusesWhatItCannotRead(t *testing.T) {
	t.Parallel()
	documents := shop{"/a": `{"id":1}`, "/null": `{"id":null}`, "/big": `{"id":1,"text":"` + strings.Repeat("x", 1<<20) + `"}`}
	for reason, c := range map[string]struct {
		ids  string
		code api.Code
	}{
		"a string, not a list": {`"a"`, api.CodePolicyError},
		"does not exist":       {`["a","z"]`, api.CodeTargetNotFound},
		"the limit is 100":     {"[" + strings.Repeat(`"a",`, 100) + `"a"]`, api.CodePolicyError},
		"more than 4 MiB":      {`["big","big","big","big"]`, api.CodePolicyError},
		"must give a string":   {`["null"]`, api.CodePolicyError},
	} {
		t.Run(reason, func(t *testing.T) {
			t.Parallel()
			_, err := try(t, eachProduct, `{"ids":`+c.ids+`}`, documents)
			refused(t, err, c.code, reason)
		})
	}
}

func TestAKeyMayUseAVariableMadeFromItsOwnTarget(t *testing.T) {
	t.Parallel()
	source := oneTool(`targets: [{name: doc, url: "https://shop.example/doc", key: "{{ vars.id }}"}]`, "let: {id: targets.doc.id.lowerAscii()}")
	testenv.Equal(t, keysOf(assess(t, source, "{}", shop{"/doc": `{"id":"AB"}`})), []string{"ab"})
}

func TestATargetThatCannotBeReadIsNoRefusal(t *testing.T) {
	t.Parallel()
	for cause, answer := range map[string]error{"timed out": errors.New("timed out"), "without the ETag": nil} {
		_, err := load(t, testdata(t, "shop.yaml")).Assess(t.Context(), propose(t, "refund_order", `{"order_id":"1","amount":1}`),
			reads(func(request calls.Request) (calls.Document, error) {
				testenv.Equal(t, request.Method, "GET")
				testenv.Equal(t, request.Headers["Authorization"].String(), "Bearer ${SHOP_TOKEN}")
				return calls.Document{Body: []byte("{}")}, answer
			}))
		unavailable, ok := errors.AsType[*policy.UnavailableError](err)
		testenv.True(t, ok)
		testenv.Contains(t, unavailable.Error(), "order", cause)
	}
}
