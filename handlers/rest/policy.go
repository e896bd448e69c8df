package rest

import (
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/auth"
)

func (s *Server) proposePolicy(c *gin.Context, caller auth.Caller) error {
	proposal, err := readJSON[api.PolicyProposal](c)
	if err != nil {
		return err
	}
	ctx := c.Request.Context()
	proposed, err := s.Requests.ProposePolicy(ctx, caller, []byte(proposal.Source), proposal.Commit, proposal.Note)
	if err != nil {
		return err
	}
	body := api.ProposedPolicy{Version: proposed.Version, Published: proposed.Published, Warnings: proposed.Warnings}
	if proposed.Request != nil {
		body.Action = new(s.Describe(ctx, caller, proposed.Request, false))
	}
	return reply(c, http.StatusOK, body)
}
