// Package export writes actions as CSV or JSON Lines, one at a time.
package export

import (
	"bufio"
	"fmt"
	"io"
	"iter"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
)

// Format is a kind of file, named by its extension.
type Format string

// The formats.
const (
	CSV       Format = "csv"
	JSONLines Format = "jsonl"
)

// Incomplete is the last line of an export that failed partway. It is neither JSON nor a whole row.
const Incomplete = "INCOMPLETE EXPORT: it failed here and later rows are missing. Export again."

// ParseFormat returns the format with a name.
func ParseFormat(name string) (Format, error) {
	if format := Format(name); format == CSV || format == JSONLines {
		return format, nil
	}
	return "", api.Problemf(api.ProblemInvalidParameter, "The format must be csv or jsonl, not %q.", name)
}

// ContentType returns the format's media type.
func (f Format) ContentType() string {
	if f == CSV {
		return "text/csv; charset=utf-8"
	}
	return "application/jsonl; charset=utf-8"
}

// Record is one exported action. Its sensitive arguments are already masked.
type Record struct {
	ID        string      `json:"id"`
	CreatedAt time.Time   `json:"created_at"`
	Status    api.Status  `json:"status"`
	Code      api.Code    `json:"code"`
	Tool      string      `json:"tool"`
	Summary   string      `json:"summary"`
	Amount    *api.Amount `json:"amount"`
	Reference string      `json:"reference"`

	Agent      string   `json:"agent"`
	OnBehalfOf string   `json:"on_behalf_of"`
	Run        string   `json:"run"`
	Targets    []string `json:"targets"`

	ApprovedBy []string   `json:"approved_by"`
	RejectedBy []string   `json:"rejected_by"`
	EditedBy   []string   `json:"edited_by"`
	DecidedAt  *time.Time `json:"decided_at"`
	FinishedAt *time.Time `json:"finished_at"`
	Detail     string     `json:"detail"`

	Rules         []string `json:"rules"`
	PolicyVersion string   `json:"policy_version"`
	Revision      int      `json:"revision"`
	ActionDigest  string   `json:"action_digest"`
	ReviewDigest  string   `json:"review_digest"`

	Arguments         jsontext.Value `json:"arguments"`
	OriginalArguments jsontext.Value `json:"original_arguments"`
	Reason            string         `json:"reason"`
	Erased            bool           `json:"erased"`

	// Decision says what settled whether it may run. DecidedAt, above, is DecisionAt only if reviewers did.
	Decision       string          `json:"decision"`
	DecisionAt     *time.Time      `json:"decision_at"`
	UncountedVotes []UncountedVote `json:"uncounted_votes"`
}

// UncountedVote is a vote that is in neither ApprovedBy nor RejectedBy.
type UncountedVote struct {
	Voter string        `json:"voter"`
	Vote  api.Vote      `json:"vote"`
	Why   api.Uncounted `json:"why"`
}

// Write streams records. If they fail at once it has written nothing, and if they fail later it ends with Incomplete.
func Write(w io.Writer, format Format, records iter.Seq2[Record, error]) error {
	out := bufio.NewWriterSize(w, 64<<10)
	encode := func(record Record) error {
		if err := json.MarshalWrite(out, record, jsontext.AllowInvalidUTF8(true)); err != nil {
			return err
		}
		return out.WriteByte('\n')
	}
	if format == CSV {
		fmt.Fprint(out, csvHeader())
		encode = func(record Record) error {
			_, err := out.WriteString(csvRow(record))
			return err
		}
	}
	begun := false
	for record, err := range records {
		if err == nil {
			begun, err = true, encode(record)
		}
		if err != nil {
			if begun {
				fmt.Fprint(out, Incomplete+"\r\n")
				_ = out.Flush() // The first failure is the one to report.
			}
			return err
		}
	}
	return out.Flush()
}
