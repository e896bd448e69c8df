package handlers

import (
	"bytes"
	"cmp"
	"html"
	"net/url"
	"regexp"
	"testing"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/internal/passkey"
	"github.com/twokey/twokey/internal/passkey/passkeytest"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

const signedPolicy = testPolicy + "  - {name: signed, tools: [pay], decision: ask, passkey: true}\n"

// signer is a reviewer with a passkey.
type signer struct {
	person
	device passkeytest.Device
}

func (s *site) addSigner(group string) signer {
	p := s.addPerson(group, models.RoleReviewer, group)
	return signer{p, p.browser.addPasskey()}
}

// signed returns the approval that the signer's card of the action would send.
func (p signer) signed(action *api.Action) url.Values {
	p.browser.site.t.Helper()
	card := p.browser.get("/actions/"+action.ID).is(200, "with a passkey").body
	options := regexp.MustCompile(`data-passkey-options="([^"]*)"`).FindStringSubmatch(card)[1]
	form := ballotForm(api.Approve, action)
	form.Set("passkey", p.device.Sign(html.UnescapeString(options)))
	return form
}

func (p person) send(action *api.Action, form url.Values) response {
	return p.browser.submit("/actions/"+action.ID+"/votes", form)
}

func (p signer) approve(action *api.Action) {
	p.browser.site.t.Helper()
	p.send(action, p.signed(action)).is(303)
}

// verifyBoth verifies the database, and a bundle of its log.
func (s *site) verifyBoth() (database, offline error) {
	s.t.Helper()
	ctx, log := s.t.Context(), s.Store.Audit
	_, database = s.Verifier.Verify(ctx, auth.Operator(), nil, nil)
	var bundle bytes.Buffer
	testenv.Must(s.t, log.Export(ctx, &bundle, audit.ExportOptions{}))
	_, offline = audit.VerifyPieces(ctx, []audit.Piece{{Reader: &bundle}}, log.PublicKey(), audit.Checks{})
	return database, offline
}

func TestOnlyAFreshSignatureByTheVotersOlderPasskeyApproves(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		s.onLocalhost().publish(signedPolicy + "  - {name: recent, tools: [pay], decision: ask, recent_sign_in: 10m}\n")
		readiness, err := s.Checks.Readiness(t.Context(), auth.Operator())
		testenv.Must(t, err)
		testenv.Contains(t, string(canon.Marshal(readiness.Problems)), "The rule signed needs passkeys")
		support, finance := s.addSigner("support"), s.addSigner("finance")
		action := s.propose("pay", `{"amount": 5000}`)
		with := func(device passkeytest.Device) url.Values { return signer{support.person, device}.signed(action) }

		support.api.post("/v1/actions/"+action.ID+"/votes", ballotJSON(api.Approve, action)).refused(403, api.ProblemPasskeyRequired, "A token cannot sign")
		support.send(action, ballotForm(api.Approve, action)).is(403, "without its signature", "was refused: passkey required")
		support.send(action, with(finance.device)).is(403, "is not yours")
		support.send(action, with(support.browser.addPasskey())).is(403, "newer than the action")
		borrowed := ballotForm(api.Approve, action)
		borrowed.Set("passkey", s.signInForm(support.device).Get("passkey"))
		support.send(action, borrowed).is(403, "made for something else")

		s.age(time.Hour) // A signature stands for a recent sign-in.
		first := support.signed(action)
		support.send(action, first).is(303)
		support.browser.submit("/actions/"+action.ID+"/withdraw", nil).is(303)
		support.send(action, first).is(403, "made for something else")
		support.approve(action)
		finance.send(action, ballotForm(api.Approve, action)).is(403, "needs a passkey")
		s.toolGot()
		finance.approve(action)
		s.now(action, api.StatusSucceeded)

		finance.browser.removePasskey(finance.device).is(303)
		_, err = s.Admin.Erase(t.Context(), auth.Operator(), action.ID)
		testenv.Must(t, err)
		evidence := support.browser.get("/actions/"+action.ID+"/evidence").is(200, "Signed with a passkey", "and removed on")
		testenv.Lacks(t, evidence.body, "does not verify")
		testenv.Must(t, cmp.Or(s.verifyBoth()))
	})
}

func TestAnApprovalStandsOnlyWhileItIsSignedAsThePolicyAsks(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		support, finance := s.onLocalhost().addSigner("support"), s.addSigner("finance")
		spare := signer{support.person, support.browser.addPasskey()}
		action := s.propose("pay", `{"amount": 5000}`)
		support.send(action, ballotForm(api.Approve, action)).is(303)
		s.publish(signedPolicy)
		s.awaitApprovals(action, 0)
		support.browser.get("/?tab=mine").is(200, action.ID, "it must be signed by a passkey")

		s.publish(testPolicy) // It stays as strict as it was.
		support.send(action, ballotForm(api.Approve, action)).is(403, "needs a passkey")
		support.approve(action)

		// No one has the votes counted again, so only the last check can find that the passkey is gone.
		testenv.Eventually(t, "the action has been reassessed", func() bool {
			due, err := models.Find[models.Action](s.db.Read(t.Context()).Where("due_at > 0"))
			return due == nil && err == nil
		})
		testenv.Must(t, s.Directory.RemovePasskey(t.Context(), auth.Operator(), support.email, support.device.ID()))
		finance.approve(action)
		testenv.Equal(t, s.now(action, api.StatusPending).Approvals.Given, 1)
		s.toolGot()
		support.send(action, support.signed(action)).is(403, "was removed")
		spare.approve(action)
		s.now(action, api.StatusSucceeded)
		testenv.Must(t, cmp.Or(s.verifyBoth()))
	})
}

// forgery is an approval as the holder of the deployment's secret would write it.
type forgery struct {
	*site
	support, finance signer
	action           *api.Action
}

func (f forgery) sign(device passkeytest.Device, action *api.Action) *passkey.VoteSignature {
	options, err := passkey.RequestOptions(passkey.Vote{ActionID: action.ID, Revision: 1, ReviewDigest: action.ReviewDigest, Vote: api.Approve}.Challenge(), nil)
	testenv.Must(f.t, err)
	signature, _, err := passkey.Site{Origin: f.BaseURL}.ReadSignature(device.Sign(string(options)))
	testenv.Must(f.t, err)
	return &passkey.VoteSignature{Signature: signature}
}

func (f forgery) log(event audit.Type, actionID string, details audit.Details) {
	entry := audit.Entry{Type: event, Actor: "person:" + f.support.email, ActionID: actionID, Details: details}
	testenv.Must(f.t, f.db.Write(f.t.Context(), func(tx *models.Tx) error { return f.Store.Audit.Append(tx, entry) }))
}

// cast writes support's approval, as a sealed row and a sealed event.
func (f forgery) cast(signature *passkey.VoteSignature) {
	voter, err := models.Find[models.Person](f.db.Read(f.t.Context()).Where("email = ?", f.support.email))
	testenv.Must(f.t, err)
	vote := models.Vote{ID: "vote_forged", ActionID: f.action.ID, Revision: 1, ReviewDigest: f.action.ReviewDigest, PersonID: voter.ID, Groups: voter.Groups, Vote: api.Approve}
	if signature != nil {
		vote.Signature = string(canon.Marshal(signature))
	}
	var q models.Batch
	f.Store.SaveVotes(&q, vote)
	testenv.Must(f.t, f.db.Write(f.t.Context(), func(tx *models.Tx) error { return tx.Send(&q) }))
	f.log(audit.VoteCast, vote.ActionID, audit.Details{
		Status: api.StatusPending, Revision: 1, ReviewDigest: vote.ReviewDigest, VoteID: vote.ID, Vote: vote.Vote, Groups: vote.Groups, Signature: signature,
	})
}

// ownKey returns a key of the forger's, under an id of their choice.
func (f forgery) ownKey(id []byte) (passkeytest.Device, passkey.Key) {
	device := passkeytest.New(f.t, f.BaseURL)
	device.RawID = id
	key, _, err := passkey.Site{Origin: f.BaseURL, Host: "localhost"}.ReadKey(device.Create(`{"challenge": "AAAA"}`))
	testenv.Must(f.t, err)
	return device, key
}

func TestTheHolderOfTheSecretCannotForgeASignedVote(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		forge func(f forgery)
		cause string
		// unseen is true if only the log shows the forgery, so that the last check is not tried.
		unseen bool
	}{
		"unsigned": {cause: "and has none", forge: func(f forgery) { f.cast(nil) }},
		"by another key": {cause: "not that passkey's", forge: func(f forgery) {
			device, _ := f.ownKey(f.support.device.RawID)
			f.cast(f.sign(device, f.action))
		}},
		"by a colleague": {cause: "does not show its voter adding", forge: func(f forgery) { f.cast(f.sign(f.finance.device, f.action)) }},
		"from another action": {cause: "made for something else", forge: func(f forgery) {
			f.cast(f.sign(f.support.device, f.propose("pay", `{"amount": 5}`)))
		}},
		"without verification": {cause: "did not check who you are", forge: func(f forgery) {
			f.support.device.SkipsVerification = true
			f.cast(f.sign(f.support.device, f.action))
		}},
		"by a key added since": {cause: "newer than its action", forge: func(f forgery) {
			device, key := f.ownKey([]byte("new"))
			f.log(audit.PasskeyAdded, "", audit.Details{Subject: f.support.email, Passkey: &key})
			f.cast(f.sign(device, f.action))
		}},
		"by a key added again": {cause: "the id of an earlier one", forge: func(f forgery) {
			device, key := f.ownKey(f.support.device.RawID)
			f.log(audit.PasskeyAdded, "", audit.Details{Subject: f.support.email, Passkey: &key})
			f.cast(f.sign(device, f.action))
		}},
		"by a replaced key": {cause: "not that passkey's", unseen: true, forge: func(f forgery) {
			device, key := f.ownKey(f.support.device.RawID)
			row, err := models.Find[models.Passkey](f.db.Read(f.t.Context()).Where("id = ?", key.ID))
			testenv.Must(f.t, err)
			row.PublicKey = key.PublicKey
			dbtest.Exec(f.t, f.db, "UPDATE passkeys SET public_key = ?, seal = ? WHERE id = ?", key.PublicKey, f.Store.Keys.Seal(keyring.Passkey, row.Sealed()), key.ID)
			f.cast(f.sign(device, f.action))
		}},
		"after its withdrawal": {cause: "repeats the signature", unseen: true, forge: func(f forgery) {
			f.support.approve(f.action)
			f.support.browser.submit("/actions/"+f.action.ID+"/withdraw", nil).is(303)
			f.cast(f.sign(f.support.device, f.action))
		}},
		"only as the call starts": {cause: "began without them", unseen: true, forge: func(f forgery) {
			f.log(audit.Became(api.StatusRunning), f.action.ID, audit.Details{Revision: 1, Votes: []audit.CountedVote{{ID: "vote_forged", Voter: f.support.email}}})
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, dbtest.SQLite(t), nil).onLocalhost()
			s.publish(signedPolicy)
			f := forgery{s, s.addSigner("support"), s.addSigner("finance"), s.propose("pay", `{"amount": 5000}`)}
			c.forge(f)
			database, offline := s.verifyBoth()
			for _, err := range []error{database, offline} {
				testenv.True(t, err != nil)
				testenv.Contains(t, err.Error(), "broken at event", c.cause)
			}
			if !c.unseen {
				f.finance.approve(f.action)
				s.now(f.action, api.StatusPending)
				s.toolGot()
			}
		})
	}
}
