package shop_test

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/twokey/twokey/demo/shop"
	"github.com/twokey/twokey/internal/testenv"
)

func stock(t *testing.T) shop.Data {
	t.Helper()
	text, err := os.ReadFile("../../e2e/testdata/retail/db.json")
	testenv.Must(t, err)
	var data shop.Data
	testenv.Must(t, json.Unmarshal(text, &data))
	return data
}

func send(t *testing.T, s *shop.Shop, method, path, body string) string {
	t.Helper()
	request, reply := httptest.NewRequestWithContext(t.Context(), method, path, strings.NewReader(body)), httptest.NewRecorder()
	request.Header.Set("Authorization", "Bearer token")
	s.Handler().ServeHTTP(reply, request)
	return reply.Body.String()
}

func swap(old, replacement, method string) string {
	return `{"item_ids": ["` + old + `"], "new_item_ids": ["` + replacement + `"], "payment_method_id": "` + method + `"}`
}

func TestAWriteThatBreaksARuleChangesNothing(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ path, body, want string }{
		{"/orders/%23T1/cancellation", `{}`, "only a pending order"},
		{"/orders/%23T3/cancellation", `{"reason": "too dear"}`, "a reason must be"},
		{"/orders/%23T3/returns", swap("mug", "", "card_1"), "only a delivered order"},
		{"/orders/%23T1/returns", swap("mug", "", "paypal_1"), "original payment method"},
		{"/orders/%23T1/returns", swap(`oven", "oven`, "", "card_1"), "no item oven left"},
		{"/orders/%23T3/exchanges", swap("mug", "mug-red", "card_1"), "only a delivered order"},
		{"/orders/%23T1/exchanges", swap("kettle", "kettle-xl", "gift_1"), "does not cover $120.00"},
		{"/orders/%23T1/item-changes", swap("mug", "mug-red", "card_1"), "only a pending order"},
		{"/orders/%23T3/item-changes", `{}`, "no item is named"},
		{"/orders/%23T3/item-changes", swap(`mug", "mug`, "mug-red", "card_1"), "one new item"},
		{"/orders/%23T3/item-changes", swap("mug", "mug", "card_1"), "not another available variant"},
		{"/orders/%23T3/item-changes", swap("mug", "mug-gold", "card_1"), "not another available variant"},
		{"/orders/%23T3/item-changes", swap("mug", "kettle", "card_1"), "not another available variant"},
		{"/orders/%23T3/item-changes", swap("mug", "mug-red", "card_2"), "no payment method"},
		{"/orders/%23T1/payment-changes", `{"payment_method_id": "paypal_1"}`, "only a pending order"},
		{"/orders/%23T3/payment-changes", `{"payment_method_id": "card_1"}`, "already paid"},
		{"/orders/%23T3/payment-changes", `{"payment_method_id": "gift_1"}`, "does not cover $119.99"},
		{"/orders/%23T1/address-changes", `{}`, "only a pending order"},
		{"/orders/%23T3/address-changes", `{"city": "Bath"}`, "an address needs"},
		{"/customers/ada/address-changes", `{"city": "Bath"}`, "an address needs"},
		{"/handoffs", `{}`, "needs a summary"},
	} {
		s, untouched := shop.New("token", stock(t)), shop.New("token", stock(t))
		testenv.Contains(t, send(t, s, http.MethodPost, c.path, c.body), c.want)
		testenv.Equal(t, s.Orders(), untouched.Orders())
		testenv.Equal(t, send(t, s, http.MethodGet, "/customers/ada", ""), send(t, untouched, http.MethodGet, "/customers/ada", ""))
		testenv.Equal(t, s.Ledger(), nil)
		testenv.Equal(t, len(s.Writes()), 1)
	}
}

func TestAGiftCardsBalanceMovesAndTheStockDoesNot(t *testing.T) {
	t.Parallel()
	data := stock(t)
	s := shop.New("token", data)
	for _, step := range []struct{ path, body, balance string }{
		{"/orders/%23T4/payment-changes", `{"payment_method_id": "gift_1"}`, "15.01"},
		{"/orders/%23T3/item-changes", swap("mug", "mug-red", "gift_1"), "10.01"},
		{"/orders/%23T1/exchanges", swap("mug", "mug-tin", "gift_1"), "20.01"},
		{"/orders/%23T4/cancellation", `{}`, "40"},
	} {
		testenv.Lacks(t, send(t, s, http.MethodPost, step.path, step.body), "error")
		testenv.Contains(t, send(t, s, http.MethodGet, "/customers/ada", ""), `"balance":`+step.balance+",")
	}
	testenv.Equal(t, data, stock(t))
}

func TestCalculator(t *testing.T) {
	t.Parallel()
	s := shop.New("token", shop.Data{})
	for expression, want := range map[string]string{
		"135.24 - 153.23": `"-17.99"`, "1 + 2 * 3": `"7.00"`, " -(1 + 6) / 2": `"-3.50"`, "2 / 3": `"0.67"`, "010": `"10.00"`,
		"1 / 0": "divides by zero", "4 // 2": "must be", "2 ** 3": "must be", "1 +": "must be", "1e9": "must be", "": "must be",
	} {
		testenv.Contains(t, send(t, s, http.MethodGet, "/calculator?expression="+url.QueryEscape(expression), ""), want)
	}
}
