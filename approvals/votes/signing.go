package votes

import (
	"cmp"
	"slices"

	"github.com/go-json-experiment/json"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/passkey"
	"github.com/twokey/twokey/models"
)

// The passkeys that these functions take are those whose seals are valid. They may be anyone's, and may have been removed.

func needsPasskey(why string) error {
	return api.Problemf(api.ProblemPasskeyRequired, "Approving this needs a passkey. %s", why)
}

// SigningKeys returns the person's passkeys that may sign the action, or says why there is none.
func (s Current) SigningKeys(person *models.Person, passkeys []models.Passkey) ([]models.Passkey, error) {
	own := slices.DeleteFunc(slices.Clone(passkeys), func(key models.Passkey) bool { return key.PersonID != person.ID || key.RemovedAt != 0 })
	if len(own) == 0 {
		return nil, needsPasskey("You have none. Add one under Account, and it can sign what is submitted from then on.")
	}
	own = slices.DeleteFunc(own, func(key models.Passkey) bool { return key.CreatedAt >= s.Action.CreatedAt })
	if len(own) == 0 {
		return nil, needsPasskey("Yours is newer than the action, so it cannot sign it. Leave it to a colleague, or reject it and have the agent ask again.")
	}
	own = slices.DeleteFunc(own, func(key models.Passkey) bool { return key.Suspended })
	if len(own) == 0 {
		return nil, needsPasskey("Yours is from a backup, and works again once the operator has run `twokey resume`.")
	}
	return own, nil
}

// ToSign returns what the person's passkey must sign to approve the action now.
func (s Current) ToSign(person *models.Person) passkey.Vote {
	vote := passkey.Vote{ActionID: s.Action.ID, Revision: s.Action.Revision, ReviewDigest: s.Action.ReviewDigest, Vote: api.Approve}
	for _, cast := range s.All {
		if cast.PersonID == person.ID {
			vote.Earlier++
		}
	}
	return vote
}

// Prove holds an approval against what the terms ask of the voter: a signature, which it returns, or else a recent sign-in.
// A passkey has just checked who is there, so a signed approval needs no recent sign-in.
func (s Current) Prove(voter auth.Caller, passkeys []models.Passkey, now models.Instant) (*passkey.VoteSignature, error) {
	if !s.Action.Terms.Passkey {
		return nil, RequireRecentSignIn(s.Action.Terms, voter, now)
	}
	if voter.Via != models.CredentialSession {
		return nil, needsPasskey("A token cannot sign, so approve it in the console.")
	}
	keys, err := s.SigningKeys(voter.Person, passkeys)
	if err != nil || voter.Signature == nil {
		return nil, cmp.Or(err, needsPasskey("This approval came without its signature. Approve it on its card, in a browser that runs scripts."))
	}
	key := models.PasskeyIn(keys, voter.Signature.KeyID)
	if key == nil {
		return nil, needsPasskey("The one that signed is not yours, was removed, or is newer than the action.")
	}
	signed := s.ToSign(voter.Person)
	if err := key.Key().Verify(*voter.Signature, signed.Challenge()); err != nil {
		return nil, needsPasskey(err.Error())
	}
	return &passkey.VoteSignature{Signature: *voter.Signature, Earlier: signed.Earlier}, nil
}

// Signed is a stored vote's signature, with the passkey that it names.
type Signed struct {
	passkey.VoteSignature
	// Key is nil if the voter never had such a passkey.
	Key *models.Passkey
	// Valid is true if that passkey signed this very vote.
	Valid bool
}

// CheckSignature verifies the vote's signature afresh. It returns nil for a vote that has none.
func (v Cast) CheckSignature(passkeys []models.Passkey) *Signed {
	if v.Signature == "" {
		return nil
	}
	signed := &Signed{}
	if json.Unmarshal([]byte(v.Signature), &signed.VoteSignature) != nil {
		return signed
	}
	if key := models.PasskeyIn(passkeys, signed.KeyID); key != nil && key.PersonID == v.PersonID {
		vote := passkey.Vote{ActionID: v.ActionID, Revision: v.Revision, ReviewDigest: v.ReviewDigest, Vote: v.Vote.Vote, Earlier: signed.Earlier}
		signed.Key, signed.Valid = key, key.Key().Verify(signed.Signature, vote.Challenge()) == nil
	}
	return signed
}

// RequireSlack says why the action cannot be decided in Slack.
func RequireSlack(a *models.Action) error {
	if a.Terms.Slack && !a.IsRequest() {
		return nil
	}
	return api.Problemf(api.ProblemForbidden, "The policy does not let this action be decided in Slack.")
}

// Shortfall says why an approval does not meet the action's present terms, or is empty if it does.
func (s Current) Shortfall(approval Cast, passkeys []models.Passkey) api.Uncounted {
	if approval.CutOff {
		return api.UncountedVoterDisabled
	}
	if s.Action.Terms.Passkey {
		signed := approval.CheckSignature(passkeys)
		if signed == nil || !signed.Valid || signed.Key.RemovedAt != 0 || signed.Key.CreatedAt >= s.Action.CreatedAt {
			return api.UncountedPasskeyRequired
		}
	}
	if approval.FromSlack && RequireSlack(s.Action) != nil {
		return api.UncountedSlackNotAllowed
	}
	if !recentEnough(s.Action.Terms, approval.SignedInAt, approval.CastAt) {
		return api.UncountedSignInTooOld
	}
	return ""
}
