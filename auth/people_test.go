package auth_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
)

func TestAddressesIgnoreCaseAndSpace(t *testing.T) {
	each(t, func(t *testing.T, f fixture) {
		f.add("  Ana@Example.COM\n")
		testenv.Equal(t, f.caller(f.signIn("ANA@example.com ")).Person.Email, ana)
		again := auth.NewPerson{Email: "\tanA@example.com", Roles: reviewer}
		testenv.Equal(t, code(f.AddPerson(t.Context(), operator, again)), api.ProblemAlreadyExists)
		testenv.Equal(t, code(f.Disable(t.Context(), operator, " aNa@example.com")), ok)
	})
}

func TestGroupsIgnoreCaseAndRepeats(t *testing.T) {
	each(t, func(t *testing.T, f fixture) {
		person, err := f.Invitee(t.Context(), f.must(f.AddPerson(t.Context(), operator, auth.NewPerson{
			Email: ana, Roles: []models.Role{"reviewer", "admin", "reviewer"}, Groups: []string{"Support", "finance", "support"},
		})))
		testenv.Must(t, err)
		testenv.Equal(t, person.Roles, []models.Role{"admin", "reviewer"})
		testenv.Equal(t, person.Groups, []string{"finance", "support"})
	})
}

func TestBadAccountIsRefusedWithItsReason(t *testing.T) {
	each(t, func(t *testing.T, f fixture) {
		refused := func(reason string, err error) {
			t.Helper()
			testenv.Contains(t, fmt.Sprint(err), reason)
			testenv.Equal(t, api.ProblemCodeOf(err), api.ProblemInvalidRequest)
		}
		person := func(reason string, account auth.NewPerson) {
			t.Helper()
			_, err := f.AddPerson(t.Context(), operator, account)
			refused(reason, err)
		}
		agent := func(reason string, account auth.NewAgent) {
			t.Helper()
			_, err := f.AddAgent(t.Context(), operator, account)
			refused(reason, err)
		}
		for _, email := range []string{
			"", "ana", "Ana <ana@example.com>", ana + ", " + bob, "a\x00@example.com", "a\xff@example.com",
			"a\u200bna@example.com", strings.Repeat("a", 250) + "@example.com",
		} {
			person("not an e-mail address", auth.NewPerson{Email: email, Roles: reviewer})
		}
		person("at least one role", auth.NewPerson{Email: ana})
		person(`"root" is not a role`, auth.NewPerson{Email: ana, Roles: []models.Role{"root"}})
		for _, weak := range []string{"", "1234567", strings.Repeat("x", 1025)} {
			person("8 to 1024 characters", auth.NewPerson{Email: ana, Roles: reviewer, Password: &weak})
		}
		for _, name := range []string{"", "a b", "a\x00", "a\n", "a:b", strings.Repeat("a", 129)} {
			person("not a valid group", auth.NewPerson{Email: ana, Roles: reviewer, Groups: []string{name}})
			agent("not a valid agent name", auth.NewAgent{Name: name, Profile: "support"})
			agent("not a valid profile", auth.NewAgent{Name: "bot", Profile: name})
		}
		agent("not an e-mail address", auth.NewAgent{Name: "bot", Profile: "support", Owner: "\x00"})
		testenv.Equal(t, f.history(), nil)
	})
}

func TestUnknownPersonIsNotFound(t *testing.T) {
	each(t, func(t *testing.T, f fixture) {
		f.addInvited(ana)
		for _, email := range []string{bob, "", ana + "\x00", "\xff"} {
			testenv.Equal(t, code(f.Disable(t.Context(), operator, email)), api.ProblemNotFound)
		}
	})
}

func TestSecondAgentOfOneNameGetsNoKey(t *testing.T) {
	each(t, func(t *testing.T, f fixture) {
		first := f.must(f.AddAgent(t.Context(), operator, supportBot))
		second, err := f.AddAgent(t.Context(), operator, supportBot)
		testenv.Equal(t, api.ProblemCodeOf(err), api.ProblemAlreadyExists)
		testenv.Equal(t, second, "")
		testenv.Equal(t, code(f.Bearer(t.Context(), first)), ok)
	})
}

func TestDisablingEndsEveryCredentialOfThatPerson(t *testing.T) {
	each(t, func(t *testing.T, f fixture) {
		ctx := t.Context()
		f.add(ana)
		colleague := f.addInvited(bob)
		session, token, invitation := f.signIn(ana), f.must(f.CreateToken(ctx, operator, ana)), f.must(f.Invite(ctx, operator, ana))
		person, err := f.Disable(ctx, operator, ana)
		testenv.Must(t, err)
		testenv.False(t, person.Has(models.RoleReviewer))

		testenv.Equal(t, code(f.Session(ctx, session)), api.ProblemUnauthenticated)
		testenv.Equal(t, code(f.Bearer(ctx, token)), api.ProblemUnauthenticated)
		testenv.Equal(t, code(f.AcceptInvitation(ctx, invitation, auth.NewPassword{Text: password}, home)), api.ProblemLinkExpired)
		testenv.Equal(t, code(f.CreateToken(ctx, operator, ana)), api.ProblemInvalidRequest)
		testenv.Equal(t, code(f.Invite(ctx, operator, ana)), api.ProblemInvalidRequest)
		testenv.Equal(t, code(f.Invitee(ctx, colleague)), ok)
	})
}

func TestNoCredentialOutlivesARacingDisable(t *testing.T) {
	each(t, func(t *testing.T, f fixture) {
		ctx := t.Context()
		f.add(ana)
		race(9, func(n int) api.ProblemCode {
			switch n {
			case 0:
				return code(f.SignIn(ctx, ana, password, home))
			case 4:
				return code(f.Disable(ctx, operator, ana))
			}
			return code(f.CreateToken(ctx, operator, ana))
		})
		left, err := models.Find[models.Credential](f.db.Read(ctx))
		testenv.Must(t, err)
		testenv.Equal(t, left, nil)
	})
}
