package approvals

import (
	"fmt"
	"slices"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
)

// Viewpoint stands for all that sets one caller's view of a desk apart from another's.
type Viewpoint string

// Viewpoint is equal for callers to whom the desk gives the same counts, and the same page for the query.
func (d *Desk) Viewpoint(caller auth.Caller, query InboxQuery) Viewpoint {
	if _, onDesk := d.queueFor(query); !onDesk || caller.Person == nil {
		return Viewpoint("only " + caller.Actor())
	}
	who := onlookerOf(caller).within(d.named)
	return Viewpoint(fmt.Sprintf("%t %q %q %q", who.seesAll, who.id, who.audiences, who.addresses))
}

// onlooker applies selection.Visible and needsMe to what has been read. A test holds it equal to them.
type onlooker struct {
	id      string
	seesAll bool
	agent   *models.Agent
	// audiences is empty for anyone but a reviewer.
	audiences, addresses []string
}

func onlookerOf(caller auth.Caller) onlooker {
	who := onlooker{seesAll: selection.SeesEverything(caller), agent: caller.Agent}
	if person := caller.Person; person.Has(models.RoleReviewer) {
		who.id, who.audiences, who.addresses = person.ID, selection.AudiencesOf(person), person.Addresses()
	}
	return who
}

// within leaves out whatever is not named, which can make no difference to actions that name nothing else.
func (who onlooker) within(named map[string]bool) onlooker {
	unnamed := func(name string) bool { return !named[name] }
	if unnamed(who.id) {
		who.id = ""
	}
	who.audiences, who.addresses = slices.DeleteFunc(slices.Clone(who.audiences), unnamed), slices.DeleteFunc(slices.Clone(who.addresses), unnamed)
	return who
}

func (who onlooker) among(audiences []string) bool {
	return slices.ContainsFunc(audiences, func(audience string) bool { return slices.Contains(who.audiences, audience) })
}

func (who onlooker) sees(s stakes) bool {
	if who.agent != nil {
		return s.Agent == who.agent.Name
	}
	return who.seesAll || who.among(s.audiences)
}

func (who onlooker) isNeeded(s stakes) bool {
	requester := slices.Contains(who.addresses, s.OnBehalfOf) || slices.Contains(who.addresses, s.Owner)
	return s.Status == api.StatusPending && (s.SelfApproval || !requester) && who.among(s.wanted) && !slices.Contains(s.voters, who.id)
}

func (who onlooker) row(s stakes) Row { return Row{Action: s.Action, NeedsMe: who.isNeeded(s)} }
