package keyring_test

import (
	"strings"
	"testing"

	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/internal/testenv"
)

func open(t *testing.T, secret string) *keyring.Keyring {
	t.Helper()
	keys, err := keyring.New(secret)
	testenv.Must(t, err)
	return keys
}

func TestASecretNeeds32CharactersNotBytes(t *testing.T) {
	t.Parallel()
	open(t, strings.Repeat("é", 32))
	_, err := keyring.New(strings.Repeat("é", 31))
	if err == nil {
		t.Fatal("a short secret was accepted")
	}
	testenv.Contains(t, err.Error(), "has 31 characters", "at least 32")
	testenv.Lacks(t, err.Error(), "é")
}

func TestASealHoldsForOneSecretPurposeAndValue(t *testing.T) {
	t.Parallel()
	keys, data := open(t, testenv.Secret), []byte("approve")
	seal := keys.Seal(keyring.Vote, data)
	testenv.True(t, open(t, testenv.Secret).Sealed(keyring.Vote, data, seal))
	testenv.False(t, open(t, testenv.Secret+"!").Sealed(keyring.Vote, data, seal))
	testenv.False(t, keys.Sealed(keyring.Policy, data, seal))
	testenv.False(t, keys.Sealed(keyring.Vote, []byte("reject"), seal))
	testenv.False(t, keys.Sealed(keyring.Vote, data, ""))
}

// Seals are stored, so the derivation must not drift. Python's hmac module gave this value.
func TestSealIsPinned(t *testing.T) {
	t.Parallel()
	testenv.Equal(t, open(t, strings.Repeat("k", 32)).Seal(keyring.Vote, []byte("approve")),
		"f7f2758f77b365b9bea4bb91b2bca685519e973287d408d47bbeb03867952bfc")
}
