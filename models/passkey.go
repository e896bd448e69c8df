package models

import (
	"slices"

	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/internal/passkey"
)

// Passkey is the public half of a key on a person's device.
type Passkey struct {
	ID       string
	PersonID string
	// Label is what the person calls it.
	Label string
	// Host is the only host name at which it works.
	Host      string
	PublicKey string
	CreatedAt Instant `gorm:"autoCreateTime:false"`
	RemovedAt Instant
	// Suspended is set on a passkey from a backup, until the operator resumes.
	Suspended bool
	Seal      string
}

// Key returns what checks the passkey's signatures.
func (p Passkey) Key() passkey.Key {
	return passkey.Key{ID: p.ID, Host: p.Host, PublicKey: p.PublicKey}
}

// Sealed returns what the passkey's seal covers.
func (p Passkey) Sealed() []byte {
	return canon.Marshal([]any{p.ID, p.PersonID, p.Host, p.PublicKey, p.CreatedAt, p.RemovedAt})
}

// Genuine reports whether Twokey wrote the row.
func (p Passkey) Genuine(keys *keyring.Keyring) bool {
	return keys.Sealed(keyring.Passkey, p.Sealed(), p.Seal)
}

// PasskeyIn returns the passkey that has an id, or nil.
func PasskeyIn(passkeys []Passkey, id string) *Passkey {
	if i := slices.IndexFunc(passkeys, func(p Passkey) bool { return p.ID == id }); i >= 0 {
		return &passkeys[i]
	}
	return nil
}

// GenuinePasskeys drops the rows that Twokey did not write.
func GenuinePasskeys(rows []Passkey, keys *keyring.Keyring) []Passkey {
	return slices.DeleteFunc(rows, func(p Passkey) bool { return !p.Genuine(keys) })
}

// KeysOf returns the key of each passkey.
func KeysOf(passkeys []Passkey) []passkey.Key { return collect(passkeys, Passkey.Key) }

// PolicyLock is shared by every transaction that changes an action. Publishing a policy and adding a passkey take it alone.
const PolicyLock = "policy"
