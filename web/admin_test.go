package web

import (
	"net/url"
	"testing"

	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/forms"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
)

func TestAStaleFormComesBackWithOnlyItsOwnChanges(t *testing.T) {
	t.Parallel()
	shown := auth.PersonState(&models.Person{Roles: []models.Role{models.RoleReviewer}, Groups: []string{"a", "b"}})
	page := FormsPage{Typed: url.Values{forms.StateField: {shown.Encode()}, "role": {"reviewer"}, "groups": {"b, mine"}}}
	roles, groups := page.access(&models.Person{Roles: []models.Role{models.RoleAuditor}, Groups: []string{"a", "b", "theirs"}})
	testenv.Equal(t, roles, []string{"auditor"})
	testenv.Equal(t, groups, "b, theirs, mine")

	shown = auth.AgentState(&models.Agent{Profile: "old", Owner: "old@example.com"})
	page.Typed = url.Values{forms.StateField: {shown.Encode()}, "profile": {"mine"}, "owner": {"old@example.com"}}
	testenv.Equal(t, page.typedOr("profile", "the profile", "old"), "mine")
	testenv.Equal(t, page.typedOr("owner", "the owner", "theirs@example.com"), "theirs@example.com")
}
