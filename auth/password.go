package auth

import (
	"crypto/rand"
	"crypto/subtle"
	"encoding/base64"
	"fmt"
	"strings"
	"sync"
	"unicode/utf8"

	"golang.org/x/crypto/argon2"
	"golang.org/x/text/unicode/norm"

	"github.com/twokey/twokey/api"
)

// Limits on a password's length, in characters.
const (
	MinPasswordLength = 8
	maxPasswordLength = 1024
)

const (
	hashFormat = "$argon2id$v=19$m=%d,t=%d,p=%d$%s"
	hashLength = 32
)

// cost is stored with each hash, so it can be raised without breaking old ones.
type cost struct {
	memoryKiB, passes uint32
	threads           uint8
}

var (
	currentCost = cost{memoryKiB: 19 << 10, passes: 2, threads: 1}
	// hashing bounds the memory that a burst of sign-ins can take.
	hashing = make(chan struct{}, 2)
	// decoyHash is checked when there is no account, so that timing does not tell which addresses have one.
	decoyHash = sync.OnceValue(func() string { return encodeHash(rand.Text()) })
)

func hashPassword(password string) (string, error) {
	if length := utf8.RuneCountInString(password); length < MinPasswordLength || length > maxPasswordLength {
		return "", api.Problemf(api.ProblemInvalidRequest, "A password needs %d to %d characters.", MinPasswordLength, maxPasswordLength)
	}
	return encodeHash(password), nil
}

func encodeHash(password string) string {
	salt := []byte(rand.Text())
	encode := base64.RawStdEncoding.EncodeToString
	return fmt.Sprintf(hashFormat, currentCost.memoryKiB, currentCost.passes, currentCost.threads,
		encode(salt)+"$"+encode(currentCost.derive(password, salt)))
}

func passwordMatches(encoded, password string) bool {
	var c cost
	var rest string
	if _, err := fmt.Sscanf(encoded, hashFormat, &c.memoryKiB, &c.passes, &c.threads, &rest); err != nil || c.passes == 0 || c.threads == 0 {
		return false
	}
	saltText, hashText, _ := strings.Cut(rest, "$")
	salt, saltErr := base64.RawStdEncoding.DecodeString(saltText)
	hash, hashErr := base64.RawStdEncoding.DecodeString(hashText)
	return saltErr == nil && hashErr == nil && subtle.ConstantTimeCompare(hash, c.derive(password, salt)) == 1
}

// derive normalizes first, since keyboards differ in how they compose accented letters.
func (c cost) derive(password string, salt []byte) []byte {
	hashing <- struct{}{}
	defer func() { <-hashing }()
	return argon2.IDKey([]byte(norm.NFKC.String(password)), salt, c.passes, c.memoryKiB, c.threads, hashLength)
}
