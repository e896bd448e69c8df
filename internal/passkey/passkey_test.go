package passkey_test

import (
	"encoding/hex"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/passkey"
	"github.com/twokey/twokey/internal/passkey/passkeytest"
	"github.com/twokey/twokey/internal/testenv"
)

// The value is from sha256sum. A failure here means that no stored signature would verify after an upgrade.
func TestTheChallengeOfAVoteIsPinned(t *testing.T) {
	t.Parallel()
	vote := passkey.Vote{ActionID: "act_1", Revision: 2, ReviewDigest: "sha256:ab", Vote: api.Approve, Earlier: 1}
	testenv.Equal(t, hex.EncodeToString(vote.Challenge()), "c7932f552e1e6c17c90d68f2a1096a70990b0fd901da4a76afce027651a34178")
}

func TestABaseURLMaySpellOutTheDefaultPort(t *testing.T) {
	t.Parallel()
	site, err := passkey.SiteAt("https://twokey.example:443")
	testenv.Must(t, err)
	device := passkeytest.New(t, "https://twokey.example")
	key, _, err := site.ReadKey(device.Create(`{"challenge": "AAAA"}`))
	testenv.Must(t, err)
	signature, challenge, err := site.ReadSignature(device.Sign(`{"challenge": "BBBB"}`))
	testenv.Must(t, err)
	testenv.Must(t, key.Verify(signature, challenge))
}
