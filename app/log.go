package app

import (
	"cmp"
	"fmt"
	"log/slog"
	"os"
	"strings"
)

// Logger returns the log of a program, which goes to standard error. Under settings that Open will refuse, it is plain text.
func (s Settings) Logger() *slog.Logger {
	handler, err := s.logHandler()
	if err != nil {
		handler = slog.NewTextHandler(os.Stderr, nil)
	}
	return slog.New(handler)
}

func (s Settings) logHandler() (slog.Handler, error) {
	var level slog.Level
	if level.UnmarshalText([]byte(cmp.Or(s.LogLevel, "info"))) != nil {
		return nil, fmt.Errorf("TWOKEY_LOG_LEVEL must be debug, info, warn or error, not %q", s.LogLevel)
	}
	options := &slog.HandlerOptions{Level: level}
	switch strings.ToLower(s.LogFormat) {
	case "", "text":
		return slog.NewTextHandler(os.Stderr, options), nil
	case "json":
		return slog.NewJSONHandler(os.Stderr, options), nil
	}
	return nil, fmt.Errorf("TWOKEY_LOG_FORMAT must be text or json, not %q", s.LogFormat)
}
