package auth

import (
	"encoding/base64"
	"strings"
	"testing"

	"golang.org/x/crypto/argon2"

	"github.com/twokey/twokey/internal/testenv"
)

func TestPasswordHashIsSaltedArgon2idInTheStandardFormat(t *testing.T) {
	t.Parallel()
	encoded, err := hashPassword("correct horse")
	testenv.Must(t, err)
	fields := strings.Split(encoded, "$")
	testenv.Equal(t, fields[:4], []string{"", "argon2id", "v=19", "m=19456,t=2,p=1"})
	salt, err := base64.RawStdEncoding.DecodeString(fields[4])
	testenv.Must(t, err)
	testenv.Equal(t, fields[5], base64.RawStdEncoding.EncodeToString(argon2.IDKey([]byte("correct horse"), salt, 2, 19456, 1, 32)))
	testenv.Lacks(t, encodeHash("correct horse"), fields[4])
}

func TestHashOfAnOlderCostStillMatches(t *testing.T) {
	t.Parallel()
	encode := base64.RawStdEncoding.EncodeToString
	salt := []byte("some salt")
	encoded := "$argon2id$v=19$m=64,t=1,p=2$" + encode(salt) + "$" + encode(argon2.IDKey([]byte("password"), salt, 1, 64, 2, 32))
	testenv.True(t, passwordMatches(encoded, "password"))
	testenv.False(t, passwordMatches(encoded, "password\x00"))
}

func TestAccentsMatchHoweverTheyAreComposed(t *testing.T) {
	t.Parallel()
	testenv.True(t, passwordMatches(encodeHash("caf\u00e9 au lait"), "cafe\u0301 au lait"))
}

func TestDamagedHashMatchesNothing(t *testing.T) {
	t.Parallel()
	for _, encoded := range []string{
		"", "password", "$argon2id$v=19$m=64,t=1,p=1$c2FsdA$", "$argon2id$v=19$m=64,t=1,p=1$!$!",
		"$argon2id$v=19$m=64,t=0,p=1$c2FsdA$c2FsdA", "$argon2id$v=19$m=64,t=1,p=0$c2FsdA$c2FsdA",
	} {
		testenv.False(t, passwordMatches(encoded, "password"))
	}
}
