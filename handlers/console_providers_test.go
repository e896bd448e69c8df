package handlers

import (
	"maps"
	"strings"
	"testing"

	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

// These tests follow the recipes in docs/sign-in.md, against a real provider that gives each company's claims.

var entra = testenv.IssuerConfig{
	Claims:   map[string][]string{"profile": {"tid", "preferred_username", "xms_edov", "groups", "hasgroups", "roles"}},
	UserInfo: []string{"name", "email"},
}

// atEntra is a member of the tenant whose address is in a verified domain, unless more says otherwise.
func atEntra(name string, more claims) claims {
	address := name + "@example.com"
	said := claims{"tid": "tenant", "email": address, "preferred_username": address, "email_verified": nil, "xms_edov": true}
	maps.Copy(said, more)
	return said
}

func overflowed() claims {
	return claims{"_claim_names": claims{"groups": "src1"}, "_claim_sources": claims{"src1": claims{"endpoint": "https://graph.example/groups"}}}
}

// stillHasAccess checks the session and the token that a person had.
func (p person) stillHasAccess() {
	p.browser.get("/account").is(200)
	p.api.get("/v1/actions").is(200)
}

// reconfigured is the site after a restart with other settings for the same provider.
func (s ssoSite) reconfigured(config auth.ProviderConfig) ssoSite {
	options, serverConfig := s.Directory.Options(), s.config
	options.Provider = auth.NewProvider(config)
	serverConfig.Directory = s.Directory.With(options)
	server, err := New(serverConfig)
	testenv.Must(s.t, err)
	s.site = &site{Server: server, t: s.t}
	return s
}

func TestEntraSignsInOnlyWithAnAddressThatItsDomainVouchesFor(t *testing.T) {
	t.Parallel()
	s := newSiteOfIssuer(t, dbtest.SQLite(t), entra, func(c *auth.ProviderConfig, _ *auth.Options) { c.GroupsClaim = "roles" })
	ana := s.addPerson("ana", models.RoleAdmin)
	for _, said := range []claims{{"xms_edov": nil}, {"xms_edov": false}, {"xms_edov": "0"}, {"email": nil}, {"email_verified": false}} {
		said["roles"] = inSupport
		s.arrive("other", atEntra("ana", said)).turnedAway(403, "optional claims email and xms_edov")
	}
	s.roster("ana@example.com [admin] []")
	ana.stillHasAccess()

	// App roles do not overflow with the groups.
	said := atEntra("ana", overflowed())
	said["roles"] = inSupport
	s.enter("first", said).get("/account").is(200, ana.email)
	s.enter("second", atEntra("ben", claims{"roles": []string{"Staff"}, "xms_edov": "1"}))
	s.arrive("other", said).turnedAway(403, "another identity")
	s.arrive("second", atEntra("ana", claims{"roles": inSupport, "xms_edov": false})).turnedAway(403, "no verified e-mail address")
	s.roster("ana@example.com [reviewer] [support]", "ben@example.com [reviewer] []")
}

func TestGroupsThatAreNotKnownChangeNoAccessAndAreReportedOnce(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, db *models.DB) {
		s := newSiteOfIssuer(t, db, entra, nil)
		admin, ana := s.addPerson("admin", models.RoleAdmin), s.addPerson("ana", models.RoleReviewer)
		s.enter("ana", atEntra("ana", claims{"groups": inSupport}))
		for _, name := range []string{"ana", "admin", "newcomer"} {
			s.arrive(name, atEntra(name, overflowed())).turnedAway(403, "more groups than")
			s.arrive(name, atEntra(name, claims{"hasgroups": true})).turnedAway(403, "more groups than")
			s.arrive(name, atEntra(name, claims{"groups": claims{"Staff": true}})).turnedAway(403, "neither text nor a list")
		}
		s.roster("admin@example.com [admin] []", "ana@example.com [reviewer] [support]")
		ana.stillHasAccess()
		overview := admin.browser.get("/admin").is(200, "Single sign-on refused ana@example.com").body
		testenv.Equal(t, []int{strings.Count(overview, "more groups than"), strings.Count(overview, "neither text")}, []int{1, 1})

		// The bar on self-approval learns of a new address all the same.
		s.arrive("ana", atEntra("anna", overflowed())).turnedAway(403, "more groups than")
		log := s.auditLog()
		aboutSignIn := strings.Count(log, "admins.alerted") - strings.Count(log, "The command line")
		testenv.Equal(t, []int{aboutSignIn, strings.Count(log, "person.linked")}, []int{2, 1})
		testenv.Contains(t, log, `"alias":"anna@example.com"`)
	})
}

func TestGoogleWithMappedRolesTakesNothingFromTheOnlyAdmin(t *testing.T) {
	t.Parallel()
	var config *auth.ProviderConfig
	google := testenv.IssuerConfig{Claims: map[string][]string{"email": {"hd"}}}
	s := newSiteOfIssuer(t, dbtest.SQLite(t), google, func(c *auth.ProviderConfig, _ *auth.Options) { config = c })
	ana, said := s.addPerson("ana", models.RoleAdmin, "legal"), claims{"hd": "example.com"}
	for _, name := range []string{"ana", "ana", "newcomer"} {
		s.arrive(name, said).turnedAway(403, "has never sent the")
	}
	s.roster("ana@example.com [admin] [legal]")
	ana.stillHasAccess()
	testenv.Equal(t, strings.Count(ana.browser.get("/admin").is(200).body, "unset TWOKEY_OIDC_ROLES"), 1)

	config.Roles, config.Groups = nil, nil
	s.reconfigured(*config).enter("ana", said).get("/admin").is(200)
	s.reconfigured(*config).arrive("ben", said).turnedAway(403, "no account here")

	// Google does send these two claims, and a slip in mapping either takes nothing from her.
	config.GroupsClaim, config.Roles = "hd", auth.Mapping{"example.com": {"reviewer"}}
	s.reconfigured(*config).arrive("ana", said).turnedAway(403, "Add VALUE=admin to TWOKEY_OIDC_ROLES")
	config.GroupsClaim, config.Roles = "email", auth.Mapping{"anna@example.com": {"admin"}}
	s.reconfigured(*config).arrive("ana", said).turnedAway(403, "Add ana@example.com=admin to TWOKEY_OIDC_ROLES")
	s.roster("ana@example.com [admin] [legal]")
	ana.stillHasAccess()
	ana.browser.get("/admin").is(200, "does not give the admin role to the last admin")

	config.Roles = auth.Mapping{"Ana@Example.com": {"admin"}, "ben@example.com": {"reviewer"}}
	s.reconfigured(*config).enter("ana", said)
	s.reconfigured(*config).enter("ben", claims{"email": "Ben@example.com"})
	s.roster("ana@example.com [admin] [legal]", "ben@example.com [reviewer] []")

	// Once another admin has come in, the settings can take her role.
	config.Roles = auth.Mapping{"ben@example.com": {"admin"}}
	s.reconfigured(*config).enter("ben", said)
	s.reconfigured(*config).arrive("ana", said).turnedAway(403, "You have no role")
	s.roster("ana@example.com [] [legal]", "ben@example.com [admin] []")
}

func TestOktasThinTokensAreFilledInAndALostScopeStripsNoOne(t *testing.T) {
	t.Parallel()
	var config *auth.ProviderConfig
	okta := testenv.IssuerConfig{ThinTokens: true, Claims: map[string][]string{"groups": {"groups"}}}
	s := newSiteOfIssuer(t, dbtest.SQLite(t), okta, func(c *auth.ProviderConfig, _ *auth.Options) {
		config, c.Scopes = c, []string{"email", "profile", "groups"}
	})
	s.enter("ana", claims{"email": "Ana@example.com", "email_verified": "true", "groups": "Staff"})
	s.roster("ana@example.com [reviewer] []")

	config.Scopes = []string{"email", "profile"}
	s.reconfigured(*config).arrive("ana", claims{"groups": inSupport}).turnedAway(403, "has never sent the")
	s.roster("ana@example.com [reviewer] []")

	s.arrive("ana", claims{"groups": []string{}}).turnedAway(403, "You have no role")
	s.roster("ana@example.com [] []")
}

func TestLeavingTheLastGroupAtKeycloakTakesItsRolesEvenAfterARestore(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, db *models.DB) {
		s := newSSOSite(t, db, nil)
		ana := s.addPerson("ana", models.RoleReviewer, "support")
		s.arrive("ana", nil).turnedAway(403, "has never sent the")
		ana.stillHasAccess()

		s.enter("ben", claims{"groups": inSupport})
		s.enter("ben", claims{"groups": []string{"Staff"}})
		testenv.Must(t, db.Write(t.Context(), auth.SuspendCredentials))
		_, err := s.Directory.Reinstate(t.Context(), auth.Operator())
		testenv.Must(t, err)
		s.arrive("ana", nil).turnedAway(403, "You have no role")
		s.roster("ana@example.com [] []", "ben@example.com [reviewer] []")
		ana.api.get("/v1/actions").is(401)
	})
}
