package auth

import (
	"crypto/rand"
	"crypto/subtle"
	"encoding/base64"
	"fmt"
	"net/netip"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"golang.org/x/crypto/argon2"
	"golang.org/x/text/unicode/norm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/models"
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

// ThrottleWindow is how long a failed sign-in counts.
const ThrottleWindow = 15 * time.Minute

// Failed sign-ins allowed in the window. The limit for one account from everywhere
// is the looser one, so that a single stranger cannot lock a reviewer out.
const (
	maxFailuresPerPair    = 5
	maxFailuresPerAccount = 50
	maxFailuresPerAddress = 100
)

type attempt models.SignInAttempt

func newAttempt(email, address string) attempt {
	return attempt{Account: canon.Digest("sign-in", NormalizeEmail(email)), Address: hostOf(address)}
}

// hostOf gives all of one host's addresses the same name.
func hostOf(address string) string {
	ip, err := netip.ParseAddr(address)
	switch {
	case err != nil:
		return models.Storable(address)
	case ip.Unmap().Is4():
		return ip.Unmap().String()
	}
	// One IPv6 host has a whole /64 to itself.
	return netip.PrefixFrom(ip, 64).Masked().String()
}

// admit counts the attempt as a failure before the password is checked, so that
// parallel guesses cannot pass the limit. The count is in the database, and so holds across servers.
func (a attempt) admit(tx *models.Tx) (err error) {
	tx.Lock("sign-in attempts")
	if a.At, err = tx.Now(); err != nil {
		return err
	}
	if err := tx.Where("at <= ?", a.At.Add(-ThrottleWindow)).Delete(&models.SignInAttempt{}).Error; err != nil {
		return err
	}
	var failures struct{ Pair, Account, Address int }
	err = tx.Raw(`SELECT COUNT(*) FILTER (WHERE account = @Account AND address = @Address) AS pair,
			COUNT(*) FILTER (WHERE account = @Account) AS account,
			COUNT(*) FILTER (WHERE address = @Address) AS address
		FROM sign_in_attempts WHERE account = @Account OR address = @Address`, a).Scan(&failures).Error
	if err != nil {
		return err
	}
	if failures.Pair >= maxFailuresPerPair || failures.Account >= maxFailuresPerAccount || failures.Address >= maxFailuresPerAddress {
		return api.Problemf(api.ProblemThrottled, "Too many failed sign-ins. Try again in %.0f minutes, or ask an admin to reset your password.",
			ThrottleWindow.Minutes()).After(ThrottleWindow)
	}
	return tx.Create(new(models.SignInAttempt(a))).Error
}

func (a attempt) forgive(tx *models.Tx) error {
	return tx.Where("account = ? AND address = ?", a.Account, a.Address).Delete(&models.SignInAttempt{}).Error
}

// forgiveAll forgets the failed sign-ins at an account from everywhere, since what made them fail has been put right.
func forgiveAll(tx *models.Tx, person *models.Person) error {
	return tx.Exec("DELETE FROM sign_in_attempts WHERE account = ?", newAttempt(person.Email, "").Account).Error
}
