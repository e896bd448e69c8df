package handlers

import (
	"net/http"
	"strings"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/testenv"
)

func TestBadRequestsAboutRunsNameTheirCause(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		s.publish(strings.Replace(testPolicy, "[look, pay]}", "[look, pay], budget: {runs_per_hour: 1}}", 1))
		agent := s.bearer(s.key)
		for body, cause := range map[string]string{
			`{"tools": "look"}`:          "tools must be a list",
			`{"budget": {"steps": 1.5}}`: "steps must be a whole number",
			`{"budget": {"step": 1}}`:    `unknown field, "step"`,
		} {
			agent.post("/v1/runs", body).refused(http.StatusUnprocessableEntity, api.ProblemInvalidRequest, cause)
		}
		agent.post("/v1/runs", `{"tools": ["hidden"]}`).refused(http.StatusUnprocessableEntity, api.ProblemWidensProfile)
		agent.post("/v1/screen", `{}`).refused(http.StatusUnprocessableEntity, api.ProblemInvalidRequest, "text is required")

		run := decode[api.Run](agent.post("/v1/runs", `{"tools": []}`).is(http.StatusCreated))
		testenv.Equal(t, s.proposeIn(run.ID, "look", "{}").Code, api.CodeToolNotAllowed)
		another := agent.post("/v1/runs", "")
		another.refused(http.StatusTooManyRequests, api.ProblemTooManyRuns)
		testenv.NotEqual(t, another.header.Get("Retry-After"), "")
		s.toolGot()
	})
}
