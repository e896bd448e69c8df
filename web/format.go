package web

import (
	"cmp"
	"context"
	"fmt"
	"html"
	"io"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/a-h/templ"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/dualcontrol"
	"github.com/twokey/twokey/internal/money"
	"github.com/twokey/twokey/models"
)

// look is how a status is shown. The symbol and the label say it too, never the colour alone.
type look struct{ label, symbol, tone string }

var looks = map[api.Status]look{
	api.StatusSubmitted: {"Checking", "…", "neutral"},
	api.StatusPending:   {"Pending", "◔", "waiting"},
	api.StatusApproved:  {"Approved", "→", "active"},
	api.StatusRunning:   {"Running", "→", "active"},
	api.StatusSucceeded: {"Succeeded", "✓", "good"},
	api.StatusFailed:    {"Failed", "✕", "bad"},
	api.StatusUnknown:   {"Unknown", "?", "waiting"},
	api.StatusDenied:    {"Denied", "✕", "bad"},
	api.StatusRejected:  {"Rejected", "✕", "bad"},
	api.StatusExpired:   {"Expired", "–", "neutral"},
	api.StatusCancelled: {"Cancelled", "–", "neutral"},
	api.StatusStale:     {"Stale", "–", "neutral"},
}

// lookOf is the look of an action's status, unless that would claim more than is known.
func lookOf(a *models.Action) look {
	switch {
	case a.Code == api.CodeAccepted:
		return look{"Accepted, not confirmed", "→", "active"}
	case a.Code == api.CodeRefundPending:
		return look{"Pending at Stripe", "→", "active"}
	case a.Held():
		return look{"Held", "■", "waiting"}
	}
	return looks[a.Status]
}

func formatAmount(amount *api.Amount) string {
	if amount == nil {
		return ""
	}
	return money.Format(*amount)
}

// headline falls back on the tool's name for an action that policy refused before it had a summary.
func headline(a *models.Action) string { return cmp.Or(a.Summary, a.Tool) }

func seatName(group string) string {
	if group == dualcontrol.AnyReviewer {
		return "any reviewer"
	}
	return group
}

// uncountedText says why a vote does not count.
func uncountedText(reason api.Uncounted) string {
	return map[api.Uncounted]string{
		api.UncountedWithdrawn:       "withdrawn",
		api.UncountedVoided:          "voided by a change",
		api.UncountedVoterDisabled:   "voter disabled or reset",
		api.UncountedSeatGone:        "seat gone",
		api.UncountedSignInTooOld:    "sign-in too old for the policy",
		api.UncountedPasskeyRequired: "not signed by a current passkey",
		api.UncountedSlackNotAllowed: "from Slack, which the policy no longer allows",
	}[reason]
}

func isoTime(t time.Time) string { return t.UTC().Format(time.RFC3339) }

func utcTime(t time.Time) string { return t.UTC().Format("2 Jan 2006, 15:04:05 UTC") }

// timeLeft is the first text of a countdown. The script's timeLeft keeps it running, in the same words.
func timeLeft(deadline time.Time) string {
	left := time.Until(deadline)
	if left <= 0 {
		return "overdue"
	}
	return formatDuration(left) + " left"
}

func formatDuration(length time.Duration) string {
	minutes, hours := int(length.Minutes()), int(length.Hours())
	switch {
	case hours >= 48 && hours%24 == 0:
		return fmt.Sprintf("%d d", hours/24)
	case hours >= 48:
		return fmt.Sprintf("%d d %d h", hours/24, hours%24)
	case hours >= 10:
		return fmt.Sprintf("%d h", hours)
	case hours >= 1:
		return fmt.Sprintf("%d h %d min", hours, minutes%60)
	case minutes >= 1:
		return fmt.Sprintf("%d min", minutes)
	}
	return fmt.Sprintf("%d s", int(length.Seconds()))
}

// exactDuration is for a limit, which must not be rounded.
func exactDuration(length time.Duration) string {
	var parts []string
	if hours := int(length.Hours()); hours > 0 {
		parts = append(parts, thousands(hours)+" h")
	}
	if minutes := length % time.Hour / time.Minute; minutes > 0 {
		parts = append(parts, fmt.Sprintf("%d min", minutes))
	}
	if rest := length % time.Minute; rest > 0 || parts == nil {
		parts = append(parts, fmt.Sprintf("%g s", float64(rest.Milliseconds())/1000))
	}
	return strings.Join(parts, " ")
}

// current gives aria-current its value.
func current(is bool, kind string) string {
	if is {
		return kind
	}
	return "false"
}

// thousands writes a count as 12,345.
func thousands(n int) string {
	digits := strconv.Itoa(n)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

func countOf(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return thousands(n) + " " + noun
}

func rolesOf(person *models.Person) string { return strings.Join(person.RoleNames(), ", ") }

// accessOf gives a person's roles, and any groups.
func accessOf(person *models.Person) string {
	if len(person.Groups) == 0 {
		return rolesOf(person)
	}
	return rolesOf(person) + " · in " + strings.Join(person.Groups, ", ")
}

// Text shows untrusted text as text. Characters that are invisible, or that
// reorder their neighbours, become marks, so that what is read is what is there.
func Text(text string) templ.Component {
	return templ.ComponentFunc(func(_ context.Context, w io.Writer) error {
		marked := replaceHidden(html.EscapeString(text), `<span class="mark">U+%04X</span>`)
		_, err := io.WriteString(w, `<bdi dir="ltr">`+marked+`</bdi>`)
		return err
	})
}

func replaceHidden(text, format string) string {
	var shown strings.Builder
	for _, r := range strings.ReplaceAll(text, "\r\n", "\n") {
		if Hidden(r) {
			fmt.Fprintf(&shown, format, r)
		} else {
			shown.WriteRune(r)
		}
	}
	return shown.String()
}

const blankBraille = '\u2800'

// Hidden reports whether a character is invisible or reorders its neighbours. Newlines and tabs are neither.
func Hidden(r rune) bool {
	if ' ' <= r && r <= '~' {
		return false // Most of a large file, spared the tables below.
	}
	// IsPrint is false for controls, format characters, unassigned ones, and every space but U+0020.
	return r != '\n' && r != '\t' && (!unicode.IsPrint(r) || r == blankBraille ||
		unicode.In(r, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point))
}
