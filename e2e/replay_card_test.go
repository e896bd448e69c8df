package e2e

import (
	"context"
	"errors"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/twokey/twokey/demo/shop"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/calls"
)

// shopReader reads targets from a shop with no deployment between.
type shopReader struct{ shop *shop.Shop }

func (s shopReader) Read(ctx context.Context, request calls.Request) (calls.Document, error) {
	get, reply := httptest.NewRequestWithContext(ctx, "GET", strings.TrimPrefix(request.URL.String(), "${SHOP_URL}"), nil), httptest.NewRecorder()
	get.Header.Set("Authorization", "Bearer "+shopToken)
	s.shop.Handler().ServeHTTP(reply, get)
	return calls.Document{Body: reply.Body.Bytes(), ETag: reply.Header().Get("ETag")}, nil
}

func (shopReader) Inspect(context.Context, calls.Call) (calls.Document, error) {
	return calls.Document{}, errors.ErrUnsupported
}

func TestReplayedWritesTellReviewersWhatWillHappen(t *testing.T) {
	t.Parallel()
	text, err := os.ReadFile(retailPolicy)
	testenv.Must(t, err)
	retail, err := policy.Load(text)
	testenv.Must(t, err)
	data, calls := madeUpCalls(t)
	const home, away = "1 Mill Lane, Salem, OR, 97301, USA", "2 Quay & Pier, Flat #3, Bath, ME, 04530, USA"
	for id, want := range map[string][]string{
		"a-cent-over": {"Cancel order #T2, refunding $1,000.01 to card_1", "Customer: ada", "In the order: Piano", "Reason: no longer needed"},
		"one-item-twice": {"Return Mug, Mug, Kettle from order #T1, refunding $119.99 to gift_1",
			"Customer: ada", "Returned: Mug $19.99, Mug $19.99, Kettle $80.01", "Paid so far: $1,039.98 with card_1"},
		"two-products": {"Exchange Mug, Kettle, Mug from order #T1, charging $115.00 to card_1", "Customer: ada",
			"Old items: Mug (white) $19.99; Kettle (small) $80.01; Mug (white) $19.99",
			"New items: Mug (tin) $9.99; Kettle (large) $200.01; Mug (red) $24.99", "Paid so far: $1,039.98"},
		"then-the-items": {"Change Mug in order #T3, refunding $10.00 to card_1",
			"Customer: ada", "Old items: Mug (white) $19.99", "New items: Mug (tin) $9.99", "Paid so far: $119.99"},
		"other-payment": {"Pay for order #T3 another way, charging $119.99 to paypal_1 and refunding $119.99 to card_1",
			"Customer: ada", "In the order: Mug, Mug, Kettle", "Paid so far: $119.99 with card_1"},
		"order-address":   {"Send order #T3 to " + away, "Customer: ada", "In the order: Mug, Mug, Kettle", "Old address: " + home, "New address: " + away},
		"default-address": {"Change the default address of ada to " + away, "Old address: " + home, "New address: " + away},
	} {
		t.Run(id, func(t *testing.T) {
			t.Parallel()
			proposal := policy.Proposal{Profile: "retail", Tool: calls[id].Tool, Arguments: canon.Marshal(calls[id].Arguments)}
			assessment, err := retail.Assess(t.Context(), proposal, shopReader{shop.New(shopToken, data)})
			testenv.Must(t, err)
			card := []string{assessment.Facts.Summary}
			for _, fact := range assessment.Facts.Labelled {
				card = append(card, fact.Label+": "+fact.Value)
			}
			testenv.Equal(t, card, want)
		})
	}
}
