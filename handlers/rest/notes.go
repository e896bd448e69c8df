package rest

import (
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/notes"
	"github.com/twokey/twokey/auth"
)

func (s *Server) addNote(c *gin.Context, caller auth.Caller) error {
	note, err := readJSON[api.NewNote](c)
	if err != nil {
		return err
	}
	return s.replyWith(c, caller)(s.Actions.AddNote(c.Request.Context(), caller, c.Param("id"), note, c.GetHeader("Idempotency-Key")))
}

func (s *Server) listNotes(c *gin.Context, caller auth.Caller) error {
	action, err := s.Store.Get(c.Request.Context(), caller, c.Param("id"))
	if err != nil {
		return err
	}
	said, err := notes.Read(c.Request.Context(), s.Store, caller, action)
	if err != nil {
		return err
	}
	return reply(c, http.StatusOK, api.Page[api.Note]{Items: said})
}
