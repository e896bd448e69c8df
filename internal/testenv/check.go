package testenv

import (
	order "cmp"
	"errors"
	"log/slog"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

// Secret is a deployment secret for tests.
const Secret = "a secret that only the tests ever use"

// Patience is how long a test waits for a condition before it gives up.
const Patience = 90 * time.Second

// Must ends the test if err is not nil.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Equal ends the test if got differs from want. Empty and nil collections are equal.
func Equal[T any](t testing.TB, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("mismatch (-want +got):\n%s", diff)
	}
}

// NotEqual ends the test if got is the unwanted value.
func NotEqual[T comparable](t testing.TB, got, unwanted T) {
	t.Helper()
	if got == unwanted {
		t.Fatalf("got %v, and want anything else", got)
	}
}

// Less ends the test unless low is below high.
func Less[T order.Ordered](t testing.TB, low, high T) {
	t.Helper()
	if low >= high {
		t.Fatalf("%v is not less than %v", low, high)
	}
}

// AtMost ends the test if got is above the limit.
func AtMost[T order.Ordered](t testing.TB, got, limit T) {
	t.Helper()
	if got > limit {
		t.Fatalf("%v is more than %v", got, limit)
	}
}

// ErrorIs ends the test unless err is, or wraps, the wanted error.
func ErrorIs(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got the error %v, and want %v", err, want)
	}
}

// True ends the test unless the condition holds, and quotes the line that checks it.
func True(t testing.TB, condition bool) {
	t.Helper()
	if !condition {
		t.Fatalf("this check failed: %s", callingLine())
	}
}

// False is True for a condition that must not hold.
func False(t testing.TB, condition bool) {
	t.Helper()
	if condition {
		t.Fatalf("this check failed: %s", callingLine())
	}
}

// callingLine returns the source line that called True or False.
func callingLine() string {
	_, file, number, _ := runtime.Caller(2)
	source, err := os.ReadFile(file)
	if lines := strings.Split(string(source), "\n"); err == nil && number <= len(lines) {
		return strings.TrimSpace(lines[number-1])
	}
	return file
}

// Contains ends the test unless text holds every part.
func Contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is missing from:\n%s", part, text)
		}
	}
}

// Lacks ends the test if text holds any of the parts.
func Lacks(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Fatalf("%q must not be in:\n%s", part, text)
		}
	}
}

// Eventually waits until a condition holds. It asks less often as time passes, so that a long wait costs little.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for start := time.Now(); !holds(); {
		waited := time.Since(start)
		if waited > Patience {
			t.Fatalf("gave up waiting until %s", what)
		}
		time.Sleep(min(10*time.Millisecond+waited/10, 100*time.Millisecond))
	}
}

// Logger writes to the test's output.
func Logger(t testing.TB) *slog.Logger {
	t.Helper()
	return slog.New(slog.NewTextHandler(t.Output(), nil))
}
