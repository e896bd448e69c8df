package e2e

import (
	"testing"

	"github.com/twokey/twokey/internal/testenv"
)

func TestResumeAsksAtATerminal(t *testing.T) {
	t.Parallel()
	r := embedded(t)
	r.twokey("agent", "add", "support-bot", "--profile", "support")
	r.twokey("restore", "--in-place")
	screen, code := r.atTerminal(func() string { return "" }, "resume")
	testenv.Equal(t, code, 1)
	testenv.Contains(t, screen, "agent support-bot", "nothing was resumed")
	screen, code = r.atTerminal(func() string { return "y" }, "resume")
	testenv.Equal(t, code, 0)
	testenv.Contains(t, screen, "agent support-bot", "is lifted", "work again, except")
}
