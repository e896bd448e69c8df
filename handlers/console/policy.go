package console

import (
	"io"

	"github.com/gin-gonic/gin"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/web"
)

const (
	policyPath = "/admin/policy"
	// uploadField names the one file that a form can have.
	uploadField = "file"
)

func uploadOf(c *gin.Context) ([]byte, error) {
	file, _, err := c.Request.FormFile(uploadField)
	if err != nil {
		return nil, api.Problemf(api.ProblemInvalidRequest, "Choose a file.")
	}
	defer func() { _ = file.Close() }() // It is in memory.
	return io.ReadAll(file)
}

func (s *Server) proposePolicy(c *gin.Context, caller auth.Caller) (string, web.Receipt, error) {
	if err := caller.Require(models.RoleAdmin); err != nil {
		return "", web.Receipt{}, err
	}
	file, err := uploadOf(c)
	if err != nil {
		return "", web.Receipt{}, err
	}
	switch proposed, err := s.Requests.ProposePolicy(c.Request.Context(), caller, file, c.PostForm("commit"), formText(c, "note")); {
	case err != nil:
		return "", web.Receipt{}, err
	case proposed.Request != nil:
		return "/actions/" + proposed.Request.ID, web.Receipt{}, nil
	case proposed.Published:
		return policyPath, web.Receipt{Message: "Published. Once a second person has signed in, a policy will need their approval."}, nil
	}
	return policyPath, web.Receipt{Message: "That policy is in force already."}, nil
}
