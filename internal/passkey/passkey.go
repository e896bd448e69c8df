// Package passkey asks browsers for WebAuthn keys and signatures, and checks their answers. It stores nothing.
// Its errors are problems, in words for the person who used the passkey.
package passkey

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"

	"github.com/go-webauthn/webauthn/protocol"
	"github.com/go-webauthn/webauthn/protocol/webauthncose"

	"github.com/twokey/twokey/api"
)

// maxAnswer bounds what a browser may send, since a signature stays in the audit log for good.
const maxAnswer = 16 << 10

// These name the switches of the library's checks.
const allowFrames, verifyUser, requirePresence = false, true, true

var text = base64.RawURLEncoding

// Site is where people reach Twokey. A passkey works only at the host name for which it was made.
type Site struct{ Origin, Host string }

// SiteAt returns the site of a base URL, or says why browsers allow no passkeys there.
func SiteAt(baseURL string) (Site, error) {
	base, err := url.Parse(baseURL)
	if err != nil {
		return Site{}, err
	}
	host := base.Hostname()
	switch {
	case net.ParseIP(host) != nil:
		return Site{}, api.Problemf(api.ProblemInvalidRequest, "Passkeys need a host name, and Twokey's address, %s, is an IP address. "+
			"Set TWOKEY_BASE_URL to an https address with a name, or on one machine to http://localhost and the port.", baseURL)
	case base.Scheme != "https" && host != "localhost" && !strings.HasSuffix(host, ".localhost"):
		return Site{}, api.Problemf(api.ProblemInvalidRequest, "Passkeys need https, except on localhost, and Twokey's address is %s. "+
			"Serve it over https, and set TWOKEY_BASE_URL to that address.", baseURL)
	}
	return Site{Origin: baseURL, Host: host}, nil
}

// Key is the public half of a passkey. ID and PublicKey, which is a COSE key, are in base64url.
type Key struct {
	ID        string `json:"id"`
	Host      string `json:"host"`
	PublicKey string `json:"public_key"`
}

// Fingerprint names the public key, for people to compare.
func (k Key) Fingerprint() string {
	sum := sha256.Sum256([]byte(k.PublicKey))
	return fmt.Sprintf("%x %x %x %x", sum[:4], sum[4:8], sum[8:12], sum[12:16])
}

// Owner is whom a new passkey is for, as their device will show it.
type Owner struct{ ID, Email, Name string }

var algorithms = []protocol.CredentialParameter{
	{Type: protocol.PublicKeyCredentialType, Algorithm: webauthncose.AlgES256},
	{Type: protocol.PublicKeyCredentialType, Algorithm: webauthncose.AlgEdDSA},
	{Type: protocol.PublicKeyCredentialType, Algorithm: webauthncose.AlgRS256},
}

// CreationOptions returns the JSON with which a browser makes a passkey, on a device that holds none of the others.
func (s Site) CreationOptions(owner Owner, challenge []byte, others []Key) ([]byte, error) {
	return json.Marshal(protocol.PublicKeyCredentialCreationOptions{
		RelyingParty: protocol.RelyingPartyEntity{CredentialEntity: protocol.CredentialEntity{Name: "Twokey"}, ID: s.Host},
		User: protocol.UserEntity{
			CredentialEntity: protocol.CredentialEntity{Name: owner.Email}, DisplayName: owner.Name, ID: protocol.URLEncodedBase64(owner.ID),
		},
		Challenge: challenge, Parameters: algorithms, CredentialExcludeList: descriptors(others), Attestation: protocol.PreferNoAttestation,
		AuthenticatorSelection: protocol.AuthenticatorSelection{
			ResidentKey: protocol.ResidentKeyRequirementRequired, RequireResidentKey: new(true), UserVerification: protocol.VerificationRequired,
		},
	})
}

// RequestOptions returns the JSON with which a browser has one of the keys sign a challenge. With no keys, any may.
func RequestOptions(challenge []byte, keys []Key) ([]byte, error) {
	return json.Marshal(protocol.PublicKeyCredentialRequestOptions{
		Challenge: challenge, AllowedCredentials: descriptors(keys), UserVerification: protocol.VerificationRequired,
	})
}

func descriptors(keys []Key) (listed []protocol.CredentialDescriptor) {
	for _, key := range keys {
		if id, err := text.DecodeString(key.ID); err == nil {
			listed = append(listed, protocol.CredentialDescriptor{Type: protocol.PublicKeyCredentialType, CredentialID: id})
		}
	}
	return listed
}

func refuse(format string, args ...any) error {
	return api.Problemf(api.ProblemInvalidRequest, format, args...)
}

var (
	errNoAnswer    = refuse("No passkey answered. Using one needs a browser that runs scripts.")
	errUnreadable  = refuse("The passkey's answer cannot be read.")
	errNotVerified = refuse("The passkey did not check who you are. Use one that asks for a PIN, a fingerprint or your face.")
)

func read[Parsed any](answer string, parse func([]byte) (*Parsed, error)) (*Parsed, error) {
	switch {
	case answer == "":
		return nil, errNoAnswer
	case len(answer) > maxAnswer:
		return nil, refuse("The passkey's answer is longer than %d bytes.", maxAnswer)
	}
	parsed, err := parse([]byte(answer))
	if err != nil {
		return nil, errUnreadable
	}
	return parsed, nil
}

// challengeIn returns what a browser says that it was asked, if that was at this site.
func (s Site) challengeIn(client protocol.CollectedClientData) ([]byte, error) {
	if !protocol.IsOriginInHaystack(client.Origin, []string{s.Origin}) {
		return nil, refuse("The passkey was used at another address. Open Twokey at %s.", s.Origin)
	}
	challenge, err := text.DecodeString(client.Challenge)
	if err != nil {
		return nil, errUnreadable
	}
	return challenge, nil
}

// ReadKey checks a browser's answer to CreationOptions. The caller must check that the challenge is one of its own.
func (s Site) ReadKey(answer string) (key Key, challenge []byte, err error) {
	parsed, err := read(answer, protocol.ParseCredentialCreationResponseBytes)
	if err != nil {
		return Key{}, nil, err
	}
	client, made := parsed.Response.CollectedClientData, parsed.Response.AttestationObject.AuthData
	if challenge, err = s.challengeIn(client); err != nil {
		return Key{}, nil, err
	}
	if !made.Flags.HasUserVerified() {
		return Key{}, nil, errNotVerified
	}
	_, err = parsed.Verify(client.Challenge, s.Host, []string{s.Origin}, nil, nil, protocol.TopOriginExplicitVerificationMode,
		allowFrames, verifyUser, requirePresence, nil, algorithms, protocol.AttestationPolicy{}, protocol.SignaturePolicy{})
	if err != nil {
		return Key{}, nil, refuse("The new passkey is not valid: %v.", err)
	}
	return Key{ID: text.EncodeToString(made.AttData.CredentialID), Host: s.Host, PublicKey: text.EncodeToString(made.AttData.CredentialPublicKey)}, challenge, nil
}

// Signature is a WebAuthn assertion, in base64url. With the key and the challenge, anyone can check it.
type Signature struct {
	KeyID             string `json:"passkey_id"`
	AuthenticatorData string `json:"authenticator_data"`
	ClientData        string `json:"client_data"`
	Value             string `json:"value"`
}

// ReadSignature reads a browser's answer to RequestOptions. It proves nothing until Verify has passed it.
func (s Site) ReadSignature(answer string) (signature Signature, challenge []byte, err error) {
	parsed, err := read(answer, protocol.ParseCredentialRequestResponseBytes)
	if err != nil {
		return Signature{}, nil, err
	}
	raw := parsed.Raw.AssertionResponse
	challenge, err = s.challengeIn(parsed.Response.CollectedClientData)
	return Signature{
		KeyID: text.EncodeToString(parsed.RawID), AuthenticatorData: text.EncodeToString(raw.AuthenticatorData),
		ClientData: text.EncodeToString(raw.ClientDataJSON), Value: text.EncodeToString(raw.Signature),
	}, challenge, err
}

// Verify checks that the key signed the challenge, on a page of the key's host, after it had checked who was using it.
// It needs no base URL, so a signature stays good after Twokey has moved.
func (k Key) Verify(signature Signature, challenge []byte) error {
	publicKey, keyErr := text.DecodeString(k.PublicKey)
	parsed, err := signature.parse()
	if errors.Join(keyErr, err) != nil {
		return errUnreadable
	}
	client := parsed.Response.CollectedClientData
	switch site, _ := SiteAt(client.Origin); {
	case site.Host != k.Host:
		return refuse("The passkey was made for %s, and was used somewhere else.", k.Host)
	case client.Challenge != text.EncodeToString(challenge):
		return refuse("The signature was made for something else.")
	case !parsed.Response.AuthenticatorData.Flags.HasUserVerified():
		return errNotVerified
	}
	err = parsed.Verify(client.Challenge, k.Host, "", []string{client.Origin}, nil, nil, protocol.TopOriginExplicitVerificationMode,
		allowFrames, verifyUser, requirePresence, publicKey, protocol.SignaturePolicy{})
	if err != nil || signature.KeyID != k.ID {
		return refuse("The signature is not that passkey's.")
	}
	return nil
}

func (s Signature) parse() (*protocol.ParsedCredentialAssertionData, error) {
	var response protocol.CredentialAssertionResponse
	var errs [4]error
	response.ID, response.Type = s.KeyID, string(protocol.PublicKeyCredentialType)
	response.AssertionResponse.AuthenticatorData, errs[0] = text.DecodeString(s.AuthenticatorData)
	response.AssertionResponse.ClientDataJSON, errs[1] = text.DecodeString(s.ClientData)
	response.AssertionResponse.Signature, errs[2] = text.DecodeString(s.Value)
	response.RawID, errs[3] = text.DecodeString(s.KeyID)
	if err := errors.Join(errs[:]...); err != nil {
		return nil, err
	}
	return response.Parse()
}

// Vote is what a reviewer's passkey signs.
type Vote struct {
	ActionID     string
	Revision     int
	ReviewDigest string
	Vote         api.Vote
	// Earlier counts the votes that the person had cast on the action, so that a withdrawn approval cannot be sent again.
	Earlier int
}

// Challenge is a stored format, which docs/passkeys.md gives to auditors.
func (v Vote) Challenge() []byte {
	sum := sha256.Sum256(fmt.Appendf(nil, "twokey vote\n%s\n%d\n%s\n%s\n%d\n", v.ActionID, v.Revision, v.ReviewDigest, v.Vote, v.Earlier))
	return sum[:]
}

// VoteSignature is kept with a vote and in its event, which hold the rest of what was signed.
type VoteSignature struct {
	Signature
	Earlier int `json:"earlier_votes"`
}
