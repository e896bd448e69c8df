package policy_test

import (
	"testing"

	"github.com/twokey/twokey/internal/testenv"
)

func TestSecretsAreCollectedFromEverySection(t *testing.T) {
	t.Parallel()
	loaded := load(t, `version: 1
# ${IN_A_COMMENT}
upstreams:
  crm: {command: [crm-server], env: {TOKEN: "${CRM_TOKEN}"}}
tools:
  pay:
    stripe: {api_key: "${STRIPE_KEY}", base_url: "${STRIPE_URL}"}
  look:
    description: ${IN_PLAIN_TEXT}
    effects: [read]
    targets: [{name: order, url: "${TARGET_URL}/order", key: order}]
    http: {method: GET, url: "${SHOP_URL}/x", headers: {Authorization: "${SHOP_USER}:${SHOP_TOKEN}", Again: "${SHOP_TOKEN}"}}
`)
	testenv.Equal(t, loaded.Secrets, []string{"CRM_TOKEN", "SHOP_TOKEN", "SHOP_URL", "SHOP_USER", "STRIPE_KEY", "STRIPE_URL", "TARGET_URL"})
}
