package console

import (
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/a-h/templ"
	"github.com/gin-gonic/gin"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/web"
)

func (s *Server) proofPage(c *gin.Context, caller auth.Caller, page web.FormsPage) (templ.Component, error) {
	proof, err := s.Verifier.Proof(c.Request.Context(), caller, math.MaxInt64)
	return web.Proof(page.Page, proof), err
}

// downloadCheckpoint takes a size, so that the file is the one that a page showed and named, though the log has grown since.
func (s *Server) downloadCheckpoint(c *gin.Context, caller auth.Caller) error {
	size, err := strconv.ParseInt(c.DefaultQuery("size", strconv.Itoa(math.MaxInt)), 10, 64)
	if err != nil || size < 1 {
		return api.Problemf(api.ProblemInvalidParameter, "size must be a number of events, not %q.", c.Query("size"))
	}
	proof, err := s.Verifier.Proof(c.Request.Context(), caller, size)
	if err != nil {
		return err
	}
	if proof.Fault != "" {
		return redirect(c, "/proof") // The page says what is wrong.
	}
	sendTextFile(c, web.CheckpointFile(proof.Checkpoint), proof.Checkpoint.Note)
	return nil
}

func (s *Server) downloadPublicKey(c *gin.Context, caller auth.Caller) error {
	proof, err := s.Verifier.Proof(c.Request.Context(), caller, math.MaxInt64)
	if err != nil {
		return err
	}
	sendTextFile(c, web.PublicKeyFile, proof.PublicKey+"\n")
	return nil
}

func sendTextFile(c *gin.Context, name, text string) {
	downloadAs(c, name)
	c.Data(http.StatusOK, "text/plain; charset=utf-8", []byte(text))
}

func (s *Server) evidencePage(c *gin.Context, caller auth.Caller, page web.FormsPage) (templ.Component, error) {
	evidence, err := s.Verifier.Evidence(c.Request.Context(), caller, c.Param("id"))
	page.Zone = time.UTC // It is for paper, whose reader may be anywhere.
	return web.Evidence(page.Page, evidence), err
}
