package auth

import (
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/models"
)

// Options says how people sign in, and for how long.
type Options struct {
	// SessionLifetime ends a session however busy it is, and SessionIdle one that goes unused.
	SessionLifetime, SessionIdle time.Duration
	// Provider is nil without single sign-on.
	Provider     *Provider
	PasswordsOff bool
}

// DefaultOptions is passwords alone.
func DefaultOptions() Options {
	return Options{SessionLifetime: SessionLifetime, SessionIdle: SessionIdle}
}

// With returns the same directory under other options.
func (d *Directory) With(options Options) *Directory {
	changed := *d
	changed.options = options
	return &changed
}

// Options returns the options in force.
func (d *Directory) Options() Options { return d.options }

var errPasswordsOff = api.Problemf(api.ProblemForbidden,
	"Passwords are turned off here, and invitations and the first-run link with them. Use single sign-on.")

func (d *Directory) requirePasswords() error {
	if d.options.PasswordsOff {
		return errPasswordsOff
	}
	return nil
}

// hasWayIn reports whether the person has set up a way of signing in that is turned on.
func (d *Directory) hasWayIn(person *models.Person) bool {
	provider := d.options.Provider
	return (person.PasswordHash != "" && !d.options.PasswordsOff) || (provider != nil && person.Issuer == provider.config.Issuer)
}
