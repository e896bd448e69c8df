package audit

import (
	"bytes"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/passkey"
	"github.com/twokey/twokey/models"
)

// Whoever holds the deployment's secret can write any event, seal it and sign a checkpoint of it. They cannot make a
// passkey's signature. So this file trusts nothing but the order of the log, which an earlier checkpoint fixes.

// Signer is a passkey that the log shows being added.
type Signer struct {
	Email   string
	Key     passkey.Key
	AddedAt time.Time
	// Approvals counts those that it signed.
	Approvals int
}

// signatures checks the signed approvals of a log, which it reads in order. It keeps a little of each.
type signatures struct {
	signers []Signer
	// place finds a signer by the id of its key.
	place map[string]int
	// reviews holds the revisions that took only signed approvals.
	reviews map[revisionOf]*signedReview
}

type revisionOf struct {
	actionID string
	number   int
}

type signedReview struct {
	digest string
	// signers is how many passkeys there were when the review began. A later one is newer than the action.
	signers int
	// standing holds the actor of each approval that has not been withdrawn, by the vote's id.
	standing map[string]string
	used     map[signedVote]bool
}

type signedVote struct {
	actor   string
	earlier int
}

func (s *signatures) follow(event models.Event) error {
	// Most logs have no passkeys, and are spared the decoding. An escape could spell the word in another way.
	if len(s.reviews) == 0 && !bytes.Contains(event.Body, []byte("passkey")) && !bytes.Contains(event.Body, []byte(`\u`)) {
		return nil
	}
	var b bodyWith[Details]
	if json.Unmarshal(event.Body, &b) != nil {
		return errChanged(event)
	}
	revision := revisionOf{b.ActionID, b.Details.Revision}
	if b.Details.NeedsPasskey && s.reviews[revision] == nil {
		s.reviews[revision] = &signedReview{b.Details.ReviewDigest, len(s.signers), map[string]string{}, map[signedVote]bool{}}
	}
	var fault string
	switch review := s.reviews[revision]; {
	case b.Type == PasskeyAdded:
		fault = s.add(b)
	case review == nil && b.Details.Signature != nil:
		fault = "it has a passkey's signature, but no review asked for one"
	case review == nil:
	case b.Type == VoteCast && (b.Details.Vote != api.Reject || b.Details.Signature != nil):
		fault = s.checkApproval(review, b)
	case b.Type == VoteWithdrawn:
		delete(review.standing, b.Details.VoteID)
	case b.Type == Became(api.StatusRunning):
		fault = review.checkStart(b.Details.Votes)
	}
	if fault != "" {
		return broken(event.ID, "%s", fault)
	}
	return nil
}

func (s *signatures) add(b bodyWith[Details]) (fault string) {
	key := b.Details.Passkey
	if key == nil {
		return "it adds a passkey, but has no key"
	}
	if _, taken := s.place[key.ID]; taken {
		return "it adds a passkey under the id of an earlier one"
	}
	s.place[key.ID] = len(s.signers)
	s.signers = append(s.signers, Signer{Email: b.Details.Subject, Key: *key, AddedAt: b.At})
	return ""
}

func (s *signatures) checkApproval(review *signedReview, b bodyWith[Details]) (fault string) {
	signature := b.Details.Signature
	if signature == nil {
		return "the approval needs a passkey's signature, and has none"
	}
	place, known := s.place[signature.KeyID]
	if !known || "person:"+s.signers[place].Email != b.Actor {
		return "the approval is signed by a passkey that the log does not show its voter adding"
	}
	signer, once := &s.signers[place], signedVote{b.Actor, signature.Earlier}
	vote := passkey.Vote{ActionID: b.ActionID, Revision: b.Details.Revision, ReviewDigest: review.digest, Vote: b.Details.Vote, Earlier: signature.Earlier}
	switch err := signer.Key.Verify(signature.Signature, vote.Challenge()); {
	case err != nil:
		return "the approval's signature does not verify. " + err.Error()
	case b.Details.ReviewDigest != review.digest:
		return "the approval names another review digest than the one that it signed"
	case place >= review.signers:
		return "the approval is signed by a passkey that is newer than its action"
	case review.used[once]:
		return "the approval repeats the signature of an earlier one"
	}
	signer.Approvals++
	review.used[once], review.standing[b.Details.VoteID] = true, b.Actor
	return ""
}

func (r *signedReview) checkStart(votes []CountedVote) (fault string) {
	counted := slices.DeleteFunc(votes, func(vote CountedVote) bool { return vote.Uncounted != "" })
	unsigned := func(vote CountedVote) bool { return r.standing[vote.ID] != "person:"+vote.Voter }
	if len(counted) == 0 || slices.ContainsFunc(counted, unsigned) {
		return "the call needs signed approvals, and began without them"
	}
	return ""
}

// used returns the passkeys that signed any approval, oldest first.
func (s *signatures) used() (signers []Signer) {
	for _, signer := range s.signers {
		if signer.Approvals > 0 {
			signers = append(signers, signer)
		}
	}
	return signers
}
