package handlers

import (
	"fmt"
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/twokey/twokey/internal/auth"
	"github.com/twokey/twokey/web"
)

func (s *Server) showProof(c *gin.Context, caller auth.Caller) error {
	proof, err := s.Actions.Proof(c.Request.Context(), caller)
	if err != nil {
		return err
	}
	page, err := s.Page(c, caller)
	if err != nil {
		return err
	}
	return Render(c, http.StatusOK, web.Proof(page, proof))
}

func (s *Server) downloadCheckpoint(c *gin.Context, caller auth.Caller) error {
	proof, err := s.Actions.Proof(c.Request.Context(), caller)
	if err != nil {
		return err
	}
	if proof.Fault != "" {
		return redirect(c, "/proof") // The page says what is wrong.
	}
	c.Header("Content-Disposition", fmt.Sprintf("attachment; filename=%q", web.CheckpointFile(proof.Checkpoint)))
	c.Data(http.StatusOK, "text/plain; charset=utf-8", []byte(proof.Checkpoint.Note))
	return nil
}

func (s *Server) showEvidence(c *gin.Context, caller auth.Caller) error {
	evidence, err := s.Actions.Evidence(c.Request.Context(), caller, c.Param("id"))
	if err != nil {
		return err
	}
	page, err := s.Page(c, caller)
	if err != nil {
		return err
	}
	return Render(c, http.StatusOK, web.Evidence(page, evidence))
}
