package auth_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

var supportBot = auth.NewAgent{Name: "bot", Profile: "support"}

func TestCredentialOpensOnlyItsOwnDoor(t *testing.T) {
	each(t, func(t *testing.T, f fixture) {
		ctx := t.Context()
		setup := f.must(f.SetupLink(ctx))
		doors := func(secret string) (opened []string) {
			for _, door := range []struct {
				name string
				code api.ProblemCode
			}{
				{"api", code(f.Bearer(ctx, secret))},
				{"console", code(f.Session(ctx, secret))},
				{"invitation", code(f.Invitee(ctx, secret))},
				{"setup", code("", f.CheckSetupLink(ctx, secret))},
			} {
				if door.code != api.ProblemUnauthenticated && door.code != api.ProblemLinkExpired {
					opened = append(opened, door.name+" "+string(door.code))
				}
			}
			return opened
		}
		testenv.Equal(t, doors(setup), []string{"setup ok"})
		testenv.Equal(t, doors(f.must(f.AddAgent(ctx, operator, supportBot))), []string{"api ok"})
		f.add(ana)
		testenv.Equal(t, doors(f.signIn(ana)), []string{"console ok"})
		testenv.Equal(t, doors(f.must(f.CreateToken(ctx, operator, ana))), []string{"api ok"})
		testenv.Equal(t, doors(f.addInvited(bob)), []string{"invitation ok"})

		var stored []string
		testenv.Must(t, f.db.Read(ctx).Raw("SELECT hash FROM credentials UNION SELECT key_hash FROM agents").Scan(&stored).Error)
		for _, wrong := range append(stored, "", "twk_agent_", "twk_user_", "\x00\xff", password) {
			testenv.Equal(t, doors(wrong), nil)
		}
	})
}

func TestBearerNamesItsHolder(t *testing.T) {
	each(t, func(t *testing.T, f fixture) {
		ctx := t.Context()
		f.add(ana)
		person, err := f.Bearer(ctx, f.must(f.CreateToken(ctx, operator, ana)))
		testenv.Must(t, err)
		testenv.Equal(t, []string{person.Actor(), person.Name(), string(person.Via)}, []string{"person:" + ana, ana, "token"})

		agent, err := f.Bearer(ctx, f.must(f.AddAgent(ctx, operator, auth.NewAgent{Name: "bot", Profile: "support", Owner: " ANA@example.com"})))
		testenv.Must(t, err)
		testenv.Equal(t, []string{agent.Actor(), agent.Agent.Profile, agent.Agent.Owner}, []string{"agent:bot", "support", ana})
		testenv.Equal(t, agent.Person, nil)
	})
}

// dump returns every value in every table as text.
func (f fixture) dump() string {
	db := f.db.Read(f.t.Context())
	tables, err := db.Migrator().GetTables()
	testenv.Must(f.t, err)
	var text strings.Builder
	for _, table := range tables {
		var rows []map[string]any
		testenv.Must(f.t, db.Table(table).Find(&rows).Error)
		fmt.Fprintf(&text, "%s\n", rows)
	}
	return text.String()
}

func TestNoSecretIsStoredInPlain(t *testing.T) {
	each(t, func(t *testing.T, f fixture) {
		ctx := t.Context()
		const mistyped = "a password in the wrong box"
		setup := f.must(f.SetupLink(ctx))
		secrets := []string{
			password, mistyped, setup, f.must(f.SetupLink(ctx)),
			f.must(f.CompleteSetup(ctx, setup, ana, password, home)),
			f.signIn(ana), f.addInvited(bob),
			f.must(f.CreateToken(ctx, operator, ana)), f.must(f.AddAgent(ctx, operator, supportBot)),
		}
		testenv.Equal(t, code(f.SignIn(ctx, mistyped, mistyped, home)), api.ProblemUnauthenticated)
		dump := f.dump()
		testenv.Contains(t, dump, "$argon2id$", "person.sign_in_failed", `"address":"`+home)
		testenv.Lacks(t, dump, secrets...)
	})
}

func TestOnlyAnActiveAdminManagesAccounts(t *testing.T) {
	each(t, func(t *testing.T, f fixture) {
		ctx := t.Context()
		f.addInvited(ana)
		manage := func(by auth.Caller) []api.ProblemCode {
			return []api.ProblemCode{
				code(f.AddPerson(ctx, by, auth.NewPerson{Email: bob, Roles: reviewer})), code(f.AddAgent(ctx, by, supportBot)),
				code(f.Invite(ctx, by, ana)), code(f.CreateToken(ctx, by, ana)), code(f.Disable(ctx, by, ana)),
			}
		}
		before, admin := f.history(), []models.Role{models.RoleAdmin}
		for _, by := range []auth.Caller{
			{},
			{Agent: &models.Agent{Name: "operator"}},
			{Person: &models.Person{Roles: []models.Role{models.RoleReviewer, models.RoleAuditor}}},
			{Person: &models.Person{Roles: admin, DisabledAt: 1}},
		} {
			for _, got := range manage(by) {
				testenv.Equal(t, got, api.ProblemForbidden)
			}
		}
		testenv.Equal(t, f.history(), before)

		by := auth.Caller{Person: &models.Person{Roles: admin}}
		testenv.Equal(t, manage(by), []api.ProblemCode{ok, ok, ok, ok, ok})
		testenv.Equal(t, code("", by.Require(models.RoleReviewer)), api.ProblemForbidden)
		testenv.Equal(t, code("", by.Require(models.RoleAuditor)), api.ProblemForbidden)
	})
}

func TestEveryChangeIsAudited(t *testing.T) {
	each(t, func(t *testing.T, f fixture) {
		ctx := t.Context()
		session := f.must(f.CompleteSetup(ctx, f.must(f.SetupLink(ctx)), ana, password, home))
		admin := f.caller(session)
		invitation := f.must(f.AddPerson(ctx, admin, auth.NewPerson{Email: bob, Roles: reviewer, Groups: []string{"finance"}}))
		f.must(f.AcceptInvitation(ctx, invitation, auth.NewPassword{Text: password}, home))
		testenv.Equal(t, code(f.SignIn(ctx, bob, "wrong", home)), api.ProblemUnauthenticated)
		f.must(f.CreateToken(ctx, operator, bob))
		f.must(f.Under("act_1").AddAgent(ctx, admin, auth.NewAgent{Name: "bot", Profile: "support", Owner: bob}))
		for range 2 { // A repeat changes nothing, and so records nothing.
			testenv.Equal(t, code(f.Disable(ctx, admin, bob)), ok)
			testenv.Must(t, f.SignOut(ctx, admin, session))
		}
		testenv.Equal(t, f.history(), []string{
			`setup.link_issued system {}`,
			`person.added operator {"roles":["admin"],"subject":"ana@example.com"}`,
			`person.signed_in person:ana@example.com {"subject":"ana@example.com"}`,
			`person.added person:ana@example.com {"groups":["finance"],"roles":["reviewer"],"subject":"bob@example.com"}`,
			`person.invited person:ana@example.com {"link_seen_by":["ana@example.com"],"subject":"bob@example.com"}`,
			`person.password_set person:bob@example.com {"subject":"bob@example.com"}`,
			`person.signed_in person:bob@example.com {"subject":"bob@example.com"}`,
			`person.sign_in_failed system {"subject":"bob@example.com"}`,
			`person.token_created operator {"subject":"bob@example.com"}`,
			`admins.alerted system {}`,
			`agent.added person:ana@example.com {"owner":"bob@example.com","profile":"support","request":"act_1","subject":"bot"}`,
			`person.disabled person:ana@example.com {"subject":"bob@example.com"}`,
			`person.signed_out person:ana@example.com {"subject":"ana@example.com"}`,
		})
	})
}

func TestChangeFailsIfItCannotBeAudited(t *testing.T) {
	each(t, func(t *testing.T, f fixture) {
		ctx := t.Context()
		f.add(ana)
		dbtest.Exec(t, f.db, "DROP TABLE events")
		before := f.dump()
		for _, got := range []api.ProblemCode{
			code(f.AddPerson(ctx, operator, auth.NewPerson{Email: bob, Roles: reviewer})), code(f.AddAgent(ctx, operator, supportBot)),
			code(f.Invite(ctx, operator, ana)), code(f.CreateToken(ctx, operator, ana)), code(f.Disable(ctx, operator, ana)),
		} {
			testenv.Contains(t, string(got), "append audit event")
		}
		testenv.Equal(t, f.dump(), before)
	})
}
