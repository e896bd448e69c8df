package policy

import "context"

// hook is an endpoint of the user's that a rule consults.
type hook struct{}

func loadHook(f field) *hook {
	if !f.present() {
		return nil
	}
	return &hook{}
}

// consult returns the hook's decision and its message. Its error is a *Refusal, or an *UnavailableError from Recall.
func (s *scope) consult(context.Context, Reader, *rule, Facts) (Decision, string, error) {
	return Deny, "", nil
}
