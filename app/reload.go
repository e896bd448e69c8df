package app

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/admin"
	"github.com/twokey/twokey/approvals/describe"
	actionstore "github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

// publishAtStart publishes or proposes the policy file, unless that would undo a person's decision, or a policy that another server runs under.
// It fails if the file is faulty and there is no good policy to fall back on.
func (s *Server) publishAtStart(ctx context.Context) error {
	loaded, fault := s.loadPolicy()
	if fault != nil {
		inForce, err := s.Store.Policy(ctx)
		// Under a tampered policy the server must start, since the admin pages are where that is looked into.
		canFallBack := errors.Is(err, actionstore.ErrPolicyTampered) || (err == nil && inForce.Version != "")
		if !canFallBack && !errors.Is(fault, os.ErrNotExist) {
			lines := strings.Join(s.faultLines(fault), "\n")
			return errors.Join(fmt.Errorf("the policy file cannot be used, and no other policy is in force:\n%s", lines), err)
		}
		return s.refusePolicy(ctx, fault)
	}
	s.lastFile = loaded
	if s.settings.policyNeedsApproval() {
		return s.proposeFile(ctx, admin.Reading{File: loaded})
	}
	published, heldBack, err := s.presence.PublishAtStart(ctx, loaded)
	switch {
	case s.logLeftAlone(loaded, err):
	case err != nil:
		return fmt.Errorf("publish the policy: %w", err)
	case heldBack:
		s.log.Warn("the policy file is an earlier policy, and another server runs under the one in force, which stays; "+
			"update the file, or send SIGHUP to go back to it", "file", s.settings.Config, "version", loaded.Version)
	default:
		s.logInForce(loaded, published)
	}
	return nil
}

// reloadPolicy publishes or proposes the policy file. A missing or bad file changes nothing; only the database can fail it.
func (s *Server) reloadPolicy(ctx context.Context) error {
	loaded, fault := s.loadPolicy()
	if fault != nil {
		return s.refusePolicy(ctx, fault)
	}
	reload := s.publishFile
	if s.settings.policyNeedsApproval() {
		reload = s.proposeFile
	}
	if err := reload(ctx, admin.Reading{File: loaded, Signal: true, Before: s.lastFile}); err != nil {
		return errors.Join(err, s.presence.Report(ctx, func(row *models.Server) {
			row.PolicyFault = s.settings.Config + " could not be stored, and the server's log says why."
		}))
	}
	s.lastFile = loaded
	return nil
}

func (s *Server) publishFile(ctx context.Context, reading admin.Reading) error {
	published, err := s.Admin.Reload(ctx, reading)
	if err == nil {
		s.clearPolicyFault(ctx)
		s.logInForce(reading.File, published)
		return nil
	}
	if !s.logLeftAlone(reading.File, err) {
		return err
	}
	s.clearPolicyFault(ctx)
	return nil
}

// proposeFile takes the place of publishing where a policy needs approval. Only the database can fail it.
func (s *Server) proposeFile(ctx context.Context, reading admin.Reading) error {
	proposed, err := s.Requests.ProposeFile(ctx, reading, "The file "+s.settings.Config+" of the server on "+s.name()+".")
	if api.ProblemCodeOf(err) != "" {
		s.log.Warn("the policy file could not be proposed, and is not in force", "file", s.settings.Config, "cause", err)
		return s.presence.Report(ctx, func(row *models.Server) {
			row.PolicyFault = s.settings.Config + " could not be proposed. " + err.Error()
		})
	}
	if err != nil && !errors.Is(err, admin.ErrFileUnchanged) {
		return fmt.Errorf("propose the policy: %w", err)
	}
	s.clearPolicyFault(ctx)
	switch {
	case err != nil:
		s.log.Info("the policy file has not changed, so it is not proposed again and the policy in force stays",
			"file", s.settings.Config, "version", proposed.Version)
	case proposed.Request != nil:
		s.log.Info("the policy file is proposed, and waits for approval",
			"file", s.settings.Config, "version", proposed.Version, "review", describe.ReviewURL(proposed.Request, s.BaseURL))
	default:
		s.logInForce(reading.File, proposed.Published)
	}
	return nil
}

// clearPolicyFault cannot fail: the next heartbeat carries the report, and logs a failure of its own.
func (s *Server) clearPolicyFault(ctx context.Context) {
	_ = s.presence.Report(ctx, func(row *models.Server) { row.HeldBack, row.PolicyFault = "", "" })
}

// logLeftAlone says why the file was not published on purpose, and reports false if err is no such reason.
func (s *Server) logLeftAlone(loaded *policy.Policy, err error) bool {
	log := s.log.With("file", s.settings.Config, "version", loaded.Version)
	rejection, rejected := errors.AsType[admin.RejectedError](err)
	switch {
	case rejected:
		log.Warn("the policy file was proposed and rejected, so it is not put in force; "+
			"have it approved with `twokey policy propose FILE`, or overrule that with `twokey policy publish FILE`",
			"review", describe.ReviewURL(rejection.Proposal, s.BaseURL))
	case errors.Is(err, admin.ErrFileUnchanged):
		log.Info("the policy file has not changed, so the approved policy stays in force; to go back to the file, propose it")
	default:
		return false
	}
	return true
}

func (s *Server) logInForce(loaded *policy.Policy, published bool) {
	s.log.Info("the policy is in force", "file", s.settings.Config, "version", loaded.Version, "new", published)
}

func (s Settings) readPolicy() (*policy.Policy, error) {
	source, err := os.ReadFile(s.Config)
	if err != nil {
		return nil, err
	}
	return policy.Load(source)
}

func (s *Server) loadPolicy() (*policy.Policy, error) {
	loaded, err := s.settings.readPolicy()
	if err != nil {
		return nil, err
	}
	for _, warning := range loaded.Warnings {
		s.log.Warn("the policy file has a likely mistake", "at", fmt.Sprintf("%s:%d", s.settings.Config, warning.Line), "cause", warning.Cause)
	}
	return loaded, nil
}

// faultLines gives each fault of the policy file as FILE:LINE: cause.
func (s *Server) faultLines(fault error) (lines []string) {
	problems, ok := errors.AsType[policy.Problems](fault)
	if !ok {
		return []string{fault.Error()}
	}
	for _, problem := range problems {
		lines = append(lines, fmt.Sprintf("%s:%d: %s", s.settings.Config, problem.Line, problem.Cause))
	}
	return lines
}

// refusePolicy tells the log and the admin pages why the file cannot be used.
func (s *Server) refusePolicy(ctx context.Context, fault error) error {
	if problems, ok := errors.AsType[policy.Problems](fault); ok {
		for _, problem := range problems {
			s.log.Error("the policy file has a fault", "at", fmt.Sprintf("%s:%d", s.settings.Config, problem.Line), "cause", problem.Cause)
		}
	} else {
		s.log.Warn("the policy file cannot be read", "error", fault)
	}

	inForce, policyErr := s.Store.Policy(ctx)
	hasNone := policyErr == nil && inForce.Version == ""
	summary := summarize(s.faultLines(fault))
	if hasNone && errors.Is(fault, os.ErrNotExist) {
		summary = "" // The pages already say that there is no policy.
	}
	err := s.presence.Report(ctx, func(row *models.Server) { row.PolicyFault = summary })

	switch {
	case policyErr != nil:
		s.log.Error("no usable policy is in force, so nothing will run", "error", policyErr)
	case summary == "":
		s.log.Warn("there is no policy, so every action is denied; write one with `twokey init`, then restart the server or send it SIGHUP")
	case hasNone:
		s.log.Warn("there is no policy, so every action is denied; mend the file, then send the server SIGHUP")
	default:
		s.log.Warn("the last good policy stays in force", "version", inForce.Version)
	}
	return err
}

// summarize makes a sentence of the first fault, short enough to store with every heartbeat.
func summarize(faults []string) string {
	summary := fmt.Sprintf("%.500s", models.Storable(faults[0]))
	if len(faults) > 1 {
		summary += fmt.Sprintf(" (and %d more)", len(faults)-1)
	}
	if !strings.HasSuffix(summary, "?") {
		summary += "."
	}
	return summary
}
