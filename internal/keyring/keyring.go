// Package keyring derives keys from the deployment's secret and seals values with them.
// The secret is not in the database, so a row written straight into a table carries no valid seal.
package keyring

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash"
	"sync"
	"unicode/utf8"
)

// MinSecretLength is the fewest characters a secret may have.
const MinSecretLength = 32

// Purpose separates keys: a seal made for one purpose is worthless for another.
type Purpose string

// What keys are derived for. Rotating the secret must deal with each.
const (
	Deployment Purpose = "deployment"
	Vote       Purpose = "vote"
	Grant      Purpose = "grant"
	Revision   Purpose = "revision"
	Policy     Purpose = "policy"
	Catalogue  Purpose = "catalogue"
	Call       Purpose = "call"
	Event      Purpose = "event"
	Checkpoint Purpose = "checkpoint"
	Retired    Purpose = "retired keys"
	Passkey    Purpose = "passkey"
	// Challenge is for what lasts minutes, and is void after a rotation.
	Challenge Purpose = "passkey challenge"
)

// What keys are derived for from a console form's id, in place of the deployment's secret.
const (
	SentForm   Purpose = "sent form"
	FormResult Purpose = "form result"
)

// Keyring holds the key from which all others are derived.
type Keyring struct {
	root []byte
	// derived caches the key of each purpose.
	derived sync.Map
	// macs holds a pool of keyed hashes for each purpose, since setting one up costs more than most seals do.
	macs sync.Map
}

// New returns the keyring of a secret.
func New(secret string) (*Keyring, error) {
	if length := utf8.RuneCountInString(secret); length < MinSecretLength {
		return nil, fmt.Errorf("the secret has %d characters and needs at least %d", length, MinSecretLength)
	}
	root, err := hkdf.Extract(sha256.New, []byte(secret), []byte("twokey"))
	return &Keyring{root: root}, err
}

// Key returns the 32-byte key for a purpose.
func (k *Keyring) Key(purpose Purpose) []byte {
	key, ok := k.derived.Load(purpose)
	if !ok {
		key, _ = k.derived.LoadOrStore(purpose, MAC(k.root, []byte(purpose)))
	}
	return bytes.Clone(key.([]byte))
}

// Seal returns a MAC of data.
func (k *Keyring) Seal(purpose Purpose, data []byte) string {
	pool, ok := k.macs.Load(purpose)
	if !ok {
		pool, _ = k.macs.LoadOrStore(purpose, &sync.Pool{New: func() any { return hmac.New(sha256.New, k.Key(purpose)) }})
	}
	mac := pool.(*sync.Pool).Get().(hash.Hash)
	defer pool.(*sync.Pool).Put(mac)
	mac.Reset()
	mac.Write(data)
	return hex.EncodeToString(mac.Sum(nil))
}

// Sealed reports, in constant time, whether seal is the seal of data.
func (k *Keyring) Sealed(purpose Purpose, data []byte, seal string) bool {
	return hmac.Equal([]byte(k.Seal(purpose, data)), []byte(seal))
}

// SealedWith is Sealed for one key that was kept from an earlier secret.
func SealedWith(key, data []byte, given string) bool {
	return hmac.Equal(hex.AppendEncode(nil, MAC(key, data)), []byte(given))
}

// MAC returns the HMAC-SHA256 of data.
func MAC(key, data []byte) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write(data)
	return mac.Sum(nil)
}

// Encrypt hides and seals a value, with AES-256-GCM.
func (k *Keyring) Encrypt(purpose Purpose, plain []byte) ([]byte, error) {
	box, err := k.box(purpose)
	if err != nil {
		return nil, err
	}
	return box.Seal(nil, nil, plain, nil), nil
}

// Decrypt fails for a value that was changed, or encrypted under another secret or purpose.
func (k *Keyring) Decrypt(purpose Purpose, encrypted []byte) ([]byte, error) {
	box, err := k.box(purpose)
	if err != nil {
		return nil, err
	}
	return box.Open(nil, nil, encrypted, nil)
}

func (k *Keyring) box(purpose Purpose) (cipher.AEAD, error) {
	block, err := aes.NewCipher(k.Key(purpose))
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}
