package auth

import (
	"net/netip"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/models"
)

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
