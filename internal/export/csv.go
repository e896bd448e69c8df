package export

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf16"

	"github.com/twokey/twokey/internal/money"
)

const (
	// byteOrderMark makes Excel read the file as UTF-8.
	byteOrderMark = "\uFEFF"
	// maxCell is under Excel's 32,767 UTF-16 units, past which a cell spills into new rows.
	maxCell = 32_000
	cutNote = "… [cut; the JSON Lines export has it whole]"
)

var columns = []struct {
	name string
	cell func(Record) string
}{
	{"id", func(r Record) string { return text(r.ID) }},
	{"created_at_utc", func(r Record) string { return moment(&r.CreatedAt) }},
	{"status", func(r Record) string { return text(string(r.Status)) }},
	{"code", func(r Record) string { return text(string(r.Code)) }},
	{"tool", func(r Record) string { return text(r.Tool) }},
	{"summary", func(r Record) string { return text(r.Summary) }},
	{"amount", func(r Record) string {
		if r.Amount == nil {
			return ""
		}
		return money.Plain(*r.Amount)
	}},
	{"currency", func(r Record) string {
		if r.Amount == nil {
			return ""
		}
		return text(r.Amount.Currency)
	}},
	{"reference", func(r Record) string { return text(r.Reference) }},
	{"agent", func(r Record) string { return text(r.Agent) }},
	{"on_behalf_of", func(r Record) string { return text(r.OnBehalfOf) }},
	{"run", func(r Record) string { return text(r.Run) }},
	{"targets", func(r Record) string { return list(r.Targets) }},
	{"approved_by", func(r Record) string { return list(r.ApprovedBy) }},
	{"rejected_by", func(r Record) string { return list(r.RejectedBy) }},
	{"edited_by", func(r Record) string { return list(r.EditedBy) }},
	{"decided_at_utc", func(r Record) string { return moment(r.DecidedAt) }},
	{"finished_at_utc", func(r Record) string { return moment(r.FinishedAt) }},
	{"detail", func(r Record) string { return text(r.Detail) }},
	{"rules", func(r Record) string { return list(r.Rules) }},
	{"policy_version", func(r Record) string { return text(r.PolicyVersion) }},
	{"revision", func(r Record) string { return strconv.Itoa(r.Revision) }},
	{"action_digest", func(r Record) string { return text(r.ActionDigest) }},
	{"review_digest", func(r Record) string { return text(r.ReviewDigest) }},
	{"arguments", func(r Record) string { return text(string(r.Arguments)) }},
	{"original_arguments", func(r Record) string { return text(string(r.OriginalArguments)) }},
	{"reason", func(r Record) string { return text(r.Reason) }},
	{"erased", func(r Record) string { return strconv.FormatBool(r.Erased) }},
	{"decision", func(r Record) string { return text(r.Decision) }},
	{"decision_at_utc", func(r Record) string { return moment(r.DecisionAt) }},
	{"uncounted_votes", func(r Record) string {
		votes := make([]string, len(r.UncountedVotes))
		for i, v := range r.UncountedVotes {
			votes[i] = fmt.Sprintf("%s (%s: %s)", v.Voter, v.Vote, v.Why)
		}
		return list(votes)
	}},
}

func csvHeader() string {
	names := make([]string, len(columns))
	for i, column := range columns {
		names[i] = column.name
	}
	return byteOrderMark + strings.Join(names, ",") + "\r\n"
}

func csvRow(record Record) string {
	cells := make([]string, len(columns))
	for i, column := range columns {
		cells[i] = column.cell(record)
	}
	return strings.Join(cells, ",") + "\r\n"
}

// moment writes a time in the form that Excel reads as one in every locale.
func moment(t *time.Time) string {
	if t == nil {
		return ""
	}
	return t.UTC().Format(time.DateTime)
}

func list(items []string) string { return text(strings.Join(items, ", ")) }

// text returns a cell that a spreadsheet neither runs nor converts. It quotes by
// itself, because encoding/csv drops carriage returns when it ends lines with CRLF.
func text(value string) string {
	value = cut(value)
	if likeFormula(value) || likeNumber(value) {
		value = "'" + value
	}
	value = laterFormula.ReplaceAllString(value, "$1'$2")
	if strings.ContainsAny(value, "\",;\t\r\n") {
		return `"` + strings.ReplaceAll(value, `"`, `""`) + `"`
	}
	return value
}

func likeFormula(value string) bool {
	for _, r := range value {
		if strings.ContainsRune("=+-@\t\r＝＋－＠", r) {
			return true
		}
		if !unicode.IsSpace(r) && unicode.IsPrint(r) {
			break
		}
	}
	return false
}

var (
	// Where the list separator is a semicolon, Excel ignores our quotes, and starts a cell after each ; and line break.
	laterFormula = regexp.MustCompile(`([;\r\n][\s"]*)([=+@-])`)
	numberOrDate = regexp.MustCompile(`^[ $(.]*\d[\d .,:/%)-]*([eE][+-]?\d+)?$`)
	// Excel shows a whole number of up to 11 digits as it was written.
	harmlessNumber = regexp.MustCompile(`^(0|[1-9]\d{0,10})$`)
)

// likeNumber finds what Excel would round, strip of its zeros or take for a date.
func likeNumber(value string) bool {
	return numberOrDate.MatchString(value) && !harmlessNumber.MatchString(value)
}

func cut(value string) string {
	units := 0
	for i, r := range value {
		if units += utf16.RuneLen(r); units > maxCell {
			return value[:i] + cutNote
		}
	}
	return value
}
