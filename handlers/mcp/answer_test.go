package mcp

import (
	"testing"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/handlers/serve"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
)

func TestAQuestionThatAModelIgnoresStopsShorteningItsWaits(t *testing.T) {
	t.Parallel()
	const whole = time.Hour
	r := &mcpRequest{Server: &Server{Server: &serve.Server{Config: serve.Config{MCPWait: whole}}}}
	waitsWhole := func(tool string, age time.Duration) bool {
		asked := models.NoteMark{At: models.InstantOf(time.Now().Add(-age)), Unanswered: "Why?"}
		length, untilQuestion := r.patienceFor(tool, &models.Action{Status: api.StatusPending, Notes: []models.NoteMark{asked}})
		testenv.False(t, untilQuestion)
		return length == whole
	}
	testenv.False(t, waitsWhole(api.WaitTool, 0))
	testenv.True(t, waitsWhole(api.WaitTool, 2*whole))
	testenv.True(t, waitsWhole("pay", 0))
}
