package app

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/twokey/twokey/policy"
)

// Reload publishes the policy file. A missing or bad file is logged and changes nothing; only the database can fail it.
func (s *Server) Reload(ctx context.Context) error {
	file := s.settings.Config
	source, err := os.ReadFile(file)
	var loaded *policy.Policy
	if err == nil {
		loaded, err = policy.Load(source)
	}
	if err != nil {
		s.explainUnusable(ctx, err)
		return nil
	}
	for _, warning := range loaded.Warnings {
		s.log.Warn("the policy file has a likely mistake", "at", fmt.Sprintf("%s:%d", file, warning.Line), "cause", warning.Cause)
	}
	published, err := s.Actions.Publish(ctx, loaded)
	if err != nil {
		return fmt.Errorf("publish the policy: %w", err)
	}
	s.log.Info("the policy is in force", "file", file, "version", loaded.Version, "new", published)
	return nil
}

func (s *Server) explainUnusable(ctx context.Context, cause error) {
	file := s.settings.Config
	if problems, ok := errors.AsType[policy.Problems](cause); ok {
		for _, problem := range problems {
			s.log.Error("the policy file has a fault", "at", fmt.Sprintf("%s:%d", file, problem.Line), "cause", problem.Cause)
		}
	} else {
		s.log.Warn("the policy file cannot be read", "error", cause)
	}
	switch inForce, err := s.Actions.Policy(ctx); {
	case err != nil:
		s.log.Error("no usable policy is in force, so nothing will run", "error", err)
	case inForce.Version == "":
		s.log.Warn("there is no policy, so every action is denied; write one with `twokey init`, then restart the server or send it SIGHUP")
	default:
		s.log.Warn("the last good policy stays in force", "version", inForce.Version)
	}
}
