// Package passkeytest is a browser with one passkey, for tests that need no real browser or a dishonest one.
package passkeytest

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"net/url"
	"slices"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-webauthn/webauthn/protocol"
	"github.com/go-webauthn/webauthn/protocol/webauthncbor"

	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/testenv"
)

var encode = base64.RawURLEncoding.EncodeToString

// Device holds one key. A copy with other fields is the same key, used in another way.
type Device struct {
	// Origin is the page that it is used on.
	Origin string
	// SkipsVerification has it sign without asking who is there.
	SkipsVerification bool
	// RawID is the id of its key.
	RawID []byte

	t   testing.TB
	key ed25519.PrivateKey
}

// New returns a device with a new key.
func New(t testing.TB, origin string) Device {
	t.Helper()
	_, key, err := ed25519.GenerateKey(nil)
	testenv.Must(t, err)
	return Device{Origin: origin, RawID: []byte(rand.Text()), t: t, key: key}
}

// ID is the id of its key, as Twokey writes it.
func (d Device) ID() string { return encode(d.RawID) }

// Create answers the options for a new passkey.
func (d Device) Create(options string) string {
	// The COSE labels are those of the key's type, algorithm, curve and point.
	publicKey := d.cbor(map[int]any{1: 1, 3: -8, -1: 6, -2: []byte(d.key.Public().(ed25519.PublicKey))})
	data := slices.Concat(d.authenticatorData(protocol.FlagAttestedCredentialData), make([]byte, 16), []byte{0, byte(len(d.RawID) & 0xff)}, d.RawID, publicKey)
	return d.answer(map[string]string{
		"clientDataJSON":    encode(d.clientData("webauthn.create", options)),
		"attestationObject": encode(d.cbor(map[string]any{"fmt": "none", "attStmt": map[string]any{}, "authData": data})),
	})
}

// Sign answers the options for a signature, whichever keys they allow.
func (d Device) Sign(options string) string {
	data, client := d.authenticatorData(0), d.clientData("webauthn.get", options)
	hash := sha256.Sum256(client)
	return d.answer(map[string]string{
		"clientDataJSON": encode(client), "authenticatorData": encode(data), "signature": encode(ed25519.Sign(d.key, slices.Concat(data, hash[:]))),
	})
}

func (d Device) answer(response map[string]string) string {
	return string(canon.Marshal(map[string]any{"id": d.ID(), "rawId": d.ID(), "type": "public-key", "response": response}))
}

func (d Device) clientData(ceremony, options string) []byte {
	var asked struct {
		Challenge string `json:"challenge"`
	}
	testenv.Must(d.t, json.Unmarshal([]byte(options), &asked))
	return canon.Marshal(map[string]string{"type": ceremony, "challenge": asked.Challenge, "origin": d.Origin})
}

func (d Device) authenticatorData(flags protocol.AuthenticatorFlags) []byte {
	origin, err := url.Parse(d.Origin)
	testenv.Must(d.t, err)
	flags |= protocol.FlagUserPresent
	if !d.SkipsVerification {
		flags |= protocol.FlagUserVerified
	}
	host := sha256.Sum256([]byte(origin.Hostname()))
	return append(host[:], byte(flags), 0, 0, 0, 0)
}

func (d Device) cbor(value any) []byte {
	encoded, err := webauthncbor.Marshal(value)
	testenv.Must(d.t, err)
	return encoded
}
