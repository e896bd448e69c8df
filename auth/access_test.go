package auth_test

import (
	"strings"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

func ended(err error) api.ProblemCode { return code(0, err) }

// since returns the types and actors of the events after the first n.
func (f fixture) since(n int) string {
	var events []string
	for _, line := range f.history()[n:] {
		events = append(events, strings.Join(strings.Fields(line)[:2], " "))
	}
	return strings.NewReplacer("@example.com", "", "person.", "", "person:", "").Replace(strings.Join(events, ", "))
}

func TestTheLastAdminStays(t *testing.T) {
	each(t, func(t *testing.T, f fixture) {
		ctx, admins := t.Context(), []models.Role{models.RoleAdmin, models.RoleReviewer}
		f.add(ana)
		link := f.addInvited(bob)
		for _, email := range []string{ana, bob} {
			testenv.Must(t, f.SetAccess(ctx, operator, email, admins, []string{"Finance", "finance"}))
		}
		first := f.caller(f.signIn(ana))
		testenv.Equal(t, first.Person.Groups, []string{"finance"})

		before := f.history() // Bob cannot sign in yet, and so does not count.
		testenv.Equal(t, ended(f.SetAccess(ctx, first, ana, reviewer, nil)), api.ProblemInvalidRequest)
		testenv.Equal(t, code(f.Disable(ctx, first, ana)), api.ProblemInvalidRequest)
		testenv.Equal(t, code(f.Reset(ctx, first, ana)), api.ProblemInvalidRequest)
		testenv.Equal(t, ended(f.SetAccess(ctx, first, bob, nil, nil)), api.ProblemInvalidRequest)
		testenv.Must(t, f.SetAccess(ctx, first, ana, admins, []string{"finance"}))
		testenv.Equal(t, f.history(), before)

		both := []auth.Caller{first, f.caller(f.must(f.AcceptInvitation(ctx, link, auth.NewPassword{Text: password}, home)))}
		testenv.Equal(t, race(2, func(n int) api.ProblemCode {
			return ended(f.SetAccess(ctx, both[n], both[1-n].Name(), reviewer, nil))
		}), map[api.ProblemCode]int{ok: 1, api.ProblemInvalidRequest: 1})
		for _, email := range []string{ana, bob} {
			testenv.Equal(t, code(f.Disable(ctx, operator, email)), ok)
		}
	})
}

func TestEnableAndResetBringNoCredentialBack(t *testing.T) {
	each(t, func(t *testing.T, f fixture) {
		ctx := t.Context()
		f.add(ana)
		session, start := f.signIn(ana), len(f.history())
		testenv.Equal(t, code(f.Disable(ctx, operator, ana)), ok)
		testenv.Equal(t, code(f.Reset(ctx, operator, ana)), api.ProblemInvalidRequest)
		for range 2 {
			testenv.Equal(t, code(f.Enable(ctx, operator, ana)), ok)
		}
		testenv.Equal(t, code(f.Session(ctx, session)), api.ProblemUnauthenticated)

		session = f.signIn(ana)
		caller := f.caller(session)
		token, link := f.must(f.CreateOwnToken(ctx, caller, "laptop")), f.must(f.Reset(ctx, operator, ana))
		for _, got := range []api.ProblemCode{
			code(f.Session(ctx, session)), code(f.Bearer(ctx, token)), code(f.SignIn(ctx, ana, password, home)), code(f.CreateOwnToken(ctx, caller, "late")),
		} {
			testenv.Equal(t, got, api.ProblemUnauthenticated)
		}
		testenv.Equal(t, code(f.Invitee(ctx, link)), ok)
		testenv.Equal(t, f.since(start),
			"disabled operator, enabled operator, signed_in ana, token_created ana, reset operator, invited operator, sign_in_failed system")
	})
}

func TestOwnPasswordAndTokens(t *testing.T) {
	each(t, func(t *testing.T, f fixture) {
		ctx := t.Context()
		f.add(ana)
		f.addInvited(bob)
		elsewhere, bobs := f.signIn(ana), f.must(f.CreateToken(ctx, operator, bob))
		caller, start := f.caller(elsewhere), len(f.history())
		token := f.must(f.CreateOwnToken(ctx, caller, " Month end "))
		for _, label := range []string{" ", "a\x00", "\xff", strings.Repeat("x", 81)} {
			testenv.Equal(t, code(f.CreateOwnToken(ctx, caller, label)), api.ProblemInvalidRequest)
		}
		byToken, err := f.Bearer(ctx, bobs)
		testenv.Must(t, err)
		testenv.Equal(t, code(f.CreateOwnToken(ctx, byToken, "child")), api.ProblemForbidden)
		tokens, err := f.OwnTokens(ctx, caller)
		testenv.Must(t, err)
		testenv.Equal(t, len(tokens), 1)
		testenv.Equal(t, tokens[0].Label, "Month end")
		byToken.Via = models.CredentialSession
		testenv.Equal(t, ended(f.RevokeOwnToken(ctx, byToken, tokens[0].Hash)), api.ProblemNotFound)

		const next = "another horse entirely"
		testenv.Equal(t, code(f.ChangePassword(ctx, caller, password, auth.NewPassword{Text: "short", KeepTokens: true}, home)), api.ProblemInvalidRequest)
		for range 5 {
			testenv.Equal(t, code(f.ChangePassword(ctx, caller, "a guess", auth.NewPassword{Text: next, KeepTokens: true}, stranger)), api.ProblemInvalidRequest)
		}
		testenv.Equal(t, code(f.ChangePassword(ctx, caller, password, auth.NewPassword{Text: next, KeepTokens: true}, stranger)), api.ProblemThrottled)
		testenv.Equal(t, code(f.Session(ctx, elsewhere)), ok)
		caller = f.caller(f.must(f.ChangePassword(ctx, caller, password, auth.NewPassword{Text: next, KeepTokens: true}, home)))
		testenv.Equal(t, code(f.Session(ctx, elsewhere)), api.ProblemUnauthenticated)
		f.must(f.SignIn(ctx, ana, next, home))

		testenv.Equal(t, code(f.Bearer(ctx, token)), ok)
		testenv.Must(t, f.RevokeOwnToken(ctx, caller, tokens[0].Hash))
		testenv.Equal(t, code(f.Bearer(ctx, token)), api.ProblemUnauthenticated)
		testenv.Equal(t, f.since(start),
			"token_created ana, "+strings.Repeat("sign_in_failed ana, ", 5)+"password_set ana, signed_in ana, signed_in ana, token_revoked ana")
	})
}

func TestAnAgentHasOneKeyOrNone(t *testing.T) {
	each(t, func(t *testing.T, f fixture) {
		ctx := t.Context()
		first := f.must(f.AddAgent(ctx, operator, auth.NewAgent{Name: "bot", Profile: "support"}))
		second := f.must(f.RotateAgent(ctx, operator, "bot"))
		bot, err := f.Bearer(ctx, second)
		testenv.Must(t, err)
		testenv.Equal(t, code(f.Bearer(ctx, first)), api.ProblemUnauthenticated)
		testenv.Equal(t, code(f.RotateAgent(ctx, bot, "bot")), api.ProblemForbidden)
		testenv.Equal(t, ended(f.RevokeAgent(ctx, operator, "bot\x00")), api.ProblemNotFound)
		for range 2 {
			testenv.Must(t, f.RevokeAgent(ctx, operator, "bot"))
			testenv.Equal(t, code(f.Bearer(ctx, second)), api.ProblemUnauthenticated)
		}
		testenv.Equal(t, code(f.Bearer(ctx, f.must(f.RotateAgent(ctx, operator, "bot")))), ok)
		testenv.Equal(t, code(f.Bearer(ctx, second)), api.ProblemUnauthenticated)
		testenv.Equal(t, f.since(1), "agent.key_rotated operator, agent.revoked operator, agent.key_rotated operator")
	})
}

func TestPastSetUpAnAdminAloneWidensNothing(t *testing.T) {
	each(t, func(t *testing.T, f fixture) {
		const gone = "gone@example.com"
		ctx := t.Context()
		f.add(ana)
		f.add(bob)
		f.addInvited(gone)
		testenv.Equal(t, code(f.Disable(ctx, operator, gone)), ok)
		testenv.Must(t, f.SetAccess(ctx, operator, ana, []models.Role{models.RoleAdmin}, nil))
		f.must(f.AddAgent(ctx, operator, auth.NewAgent{Name: "old", Profile: "support"}))
		testenv.Must(t, f.RevokeAgent(ctx, operator, "old"))
		dbtest.Exec(t, f.db, "UPDATE people SET issuer = 'https://id.example', subject = 'b' WHERE email = ?", bob)
		admin := f.caller(f.signIn(ana))
		f.signIn(ana)
		f.must(f.CreateToken(ctx, admin, bob))

		f.signIn(bob)
		before := f.dump()
		for _, got := range []api.ProblemCode{
			code(f.AddPerson(ctx, admin, auth.NewPerson{Email: "new@example.com", Roles: reviewer})),
			ended(f.SetAccess(ctx, admin, bob, models.Roles(), nil)), ended(f.SetAccess(ctx, admin, bob, reviewer, []string{"new"})),
			code(f.Enable(ctx, admin, gone)), code(f.Reset(ctx, admin, bob)), ended(f.ResetWithoutLink(ctx, admin, bob)),
			code(f.Invite(ctx, admin, bob)), code(f.Confirm(ctx, admin, bob)), ended(f.Unlink(ctx, admin, bob)), code(f.CreateToken(ctx, admin, bob)),
			code(f.AddAgent(ctx, admin, auth.NewAgent{Name: "new", Profile: "support"})), code(f.RotateAgent(ctx, admin, "old")),
			code(f.ChangeAgent(ctx, admin, "old", auth.AgentChange{Profile: new("other")})),
		} {
			testenv.Equal(t, got, api.ProblemForbidden)
		}
		testenv.Equal(t, f.dump(), before)
	})
}
