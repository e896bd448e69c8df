package auth_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
)

func TestInvitationSurvivesLooksAndMistakesAndWorksOnce(t *testing.T) {
	each(t, func(t *testing.T, f fixture) {
		ctx := t.Context()
		invitation := f.addInvited(ana)
		testenv.Equal(t, code(f.Invitee(ctx, invitation)), ok)
		testenv.Equal(t, code(f.AcceptInvitation(ctx, invitation, auth.NewPassword{Text: "short"}, home)), api.ProblemInvalidRequest)
		testenv.Equal(t, race(4, func(int) api.ProblemCode {
			return code(f.AcceptInvitation(ctx, invitation, auth.NewPassword{Text: password}, home))
		}),
			map[api.ProblemCode]int{ok: 1, api.ProblemLinkExpired: 3})
		testenv.Equal(t, code(f.Invitee(ctx, invitation)), api.ProblemLinkExpired)
		testenv.Equal(t, f.caller(f.signIn(ana)).Name(), ana)
	})
}

func TestInvitationExpires(t *testing.T) {
	each(t, func(t *testing.T, f fixture) {
		invitation := f.addInvited(ana)
		f.pass(auth.InvitationLifetime - time.Hour)
		testenv.Equal(t, code(f.Invitee(t.Context(), invitation)), ok)
		f.pass(time.Hour)
		testenv.Equal(t, code(f.AcceptInvitation(t.Context(), invitation, auth.NewPassword{Text: password}, home)), api.ProblemLinkExpired)
	})
}

func TestNewInvitationReplacesTheOldLinkPasswordAndSessions(t *testing.T) {
	each(t, func(t *testing.T, f fixture) {
		ctx := t.Context()
		f.add(ana)
		oldSession, oldLink := f.signIn(ana), f.must(f.Invite(ctx, operator, ana))
		link := f.must(f.Invite(ctx, operator, ana))
		testenv.Equal(t, code(f.Invitee(ctx, oldLink)), api.ProblemLinkExpired)

		testenv.Equal(t, f.caller(f.must(f.AcceptInvitation(ctx, link, auth.NewPassword{Text: "another password"}, home))).Name(), ana)
		testenv.Equal(t, code(f.Session(ctx, oldSession)), api.ProblemUnauthenticated)
		testenv.Equal(t, code(f.SignIn(ctx, ana, password, home)), api.ProblemUnauthenticated)
		testenv.Equal(t, code(f.SignIn(ctx, ana, "another password", home)), ok)
	})
}

func TestSetupLinkSurvivesLooksAndMistakesAndMakesAnAdmin(t *testing.T) {
	each(t, func(t *testing.T, f fixture) {
		ctx := t.Context()
		link := f.must(f.SetupLink(ctx))
		testenv.Must(t, f.CheckSetupLink(ctx, link))
		testenv.Equal(t, code(f.CompleteSetup(ctx, link, "ana", password, home)), api.ProblemInvalidRequest)
		testenv.Equal(t, code(f.CompleteSetup(ctx, "a guess", ana, password, home)), api.ProblemLinkExpired)
		admin := f.caller(f.must(f.CompleteSetup(ctx, link, ana, password, home)))
		testenv.Equal(t, admin.Person.Roles, []models.Role{models.RoleAdmin})
		testenv.Equal(t, code(f.CompleteSetup(ctx, link, bob, password, home)), api.ProblemLinkExpired)
	})
}

func TestRacingSetupLinksMakeOneAdmin(t *testing.T) {
	each(t, func(t *testing.T, f fixture) {
		ctx := t.Context()
		links := []string{f.must(f.SetupLink(ctx)), f.must(f.SetupLink(ctx))}
		testenv.Equal(t, race(4, func(n int) api.ProblemCode {
			return code(f.CompleteSetup(ctx, links[n%2], fmt.Sprintf("admin%d@example.com", n), password, home))
		}), map[api.ProblemCode]int{ok: 1, api.ProblemLinkExpired: 3})
	})
}

func TestSetupLinkExpires(t *testing.T) {
	each(t, func(t *testing.T, f fixture) {
		link := f.must(f.SetupLink(t.Context()))
		f.pass(auth.SetupLifetime)
		testenv.Equal(t, code(f.CompleteSetup(t.Context(), link, ana, password, home)), api.ProblemLinkExpired)
	})
}

func TestSetupEndsOnceAnyoneHasAnAccount(t *testing.T) {
	each(t, func(t *testing.T, f fixture) {
		link := f.must(f.SetupLink(t.Context()))
		f.addInvited(bob)
		testenv.Equal(t, code(f.CompleteSetup(t.Context(), link, ana, password, home)), api.ProblemLinkExpired)
		testenv.Equal(t, f.must(f.SetupLink(t.Context())), "")
	})
}
