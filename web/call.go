package web

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/twokey/twokey/approvals/requests"
	"github.com/twokey/twokey/internal/mcpresult"
	"github.com/twokey/twokey/policy/calls"
)

// fileChange is a write or a delete, with the file as Twokey read it.
type fileChange struct {
	*calls.File
	was calls.FileState
}

// fileChangeOf returns nil for any other call.
func fileChangeOf(facts calls.Facts) *fileChange {
	file := facts.Call.File
	if file == nil || (file.Op != calls.WriteFile && file.Op != calls.DeleteFile) {
		return nil
	}
	change := &fileChange{File: file}
	i := slices.IndexFunc(facts.Targets, func(target calls.Target) bool { return target.Name == calls.FileTarget })
	if i < 0 || json.Unmarshal(facts.Targets[i].Document, &change.was) != nil {
		change.was = calls.FileState{Exists: true} // Never call it new without knowing.
	}
	return change
}

func (c fileChange) look() look {
	switch {
	case c.Op == calls.DeleteFile:
		return look{"Delete", "✕", "bad"}
	case c.was.Exists:
		return look{"Modify", "±", "active"}
	}
	return look{"Create", "+", "good"}
}

// opaque reports whether the file holds something that cannot be shown.
func (c fileChange) opaque() bool { return c.was.Exists && c.was.Text == nil }

func (c fileChange) oldText() string {
	if c.was.Text == nil {
		return ""
	}
	return *c.was.Text
}

func (c fileChange) state() string {
	switch {
	case !c.was.Exists:
		return "does not exist"
	case c.opaque():
		return formatSize(c.was.Size) + ", not text or too large to show"
	}
	return formatSize(c.was.Size) + " of text"
}

// remark says what the lines of the diff cannot.
func (c fileChange) remark() string {
	deletes := c.Op == calls.DeleteFile
	switch {
	case c.opaque() && deletes:
		return "The file is " + c.state() + ". All of it is lost."
	case c.opaque():
		return "The old file is " + c.state() + ". All of it is replaced by what is shown."
	case deletes && c.oldText() == "", !c.was.Exists && c.Content == "":
		return "The file is empty."
	case c.oldText() == c.Content:
		return "The new content is the same as the old."
	}
	return ""
}

// fileDrift is how the file's text changed from one revision to the next, if both can be shown.
func fileDrift(before, after calls.Facts) lineDiff {
	was, is := fileChangeOf(before), fileChangeOf(after)
	if was == nil || is == nil || was.opaque() || is.opaque() {
		return nil
	}
	return diffLines(was.oldText(), is.oldText())
}

// documents returns the targets that are shown as JSON. A file or a policy is shown by its diff.
func documents(facts calls.Facts) []calls.Target {
	if facts.Call.File != nil || requests.ReplacedIn(facts) != nil {
		return nil
	}
	return facts.Targets
}

// refundRequest is a Stripe refund as the request that makes it.
func refundRequest(refund calls.StripeRefund) calls.Request {
	form := url.Values{"charge": {refund.Charge}, "amount": {strconv.FormatInt(refund.Amount, 10)}}
	if refund.Reason != "" {
		form.Set("reason", refund.Reason)
	}
	return calls.Request{
		Method: http.MethodPost, URL: append(slices.Clip(refund.Account.BaseURL), calls.Part{Literal: "/v1/refunds"}),
		Headers: map[string]calls.Text{"Authorization": {{Literal: "Bearer "}, {Secret: refund.Account.APIKey}}}, Form: form.Encode(),
	}
}

func sandboxLimits(limits calls.SandboxLimits) []calls.Fact {
	return []calls.Fact{
		{Label: "Time", Value: exactDuration(limits.Timeout())},
		{Label: "Memory", Value: formatSize(limits.MemoryBytes)},
		{Label: "Processes", Value: strconv.Itoa(limits.Processes)},
		{Label: "Output", Value: formatSize(limits.OutputBytes)},
		{Label: "Each file", Value: formatSize(limits.FileBytes)},
		{Label: "/tmp", Value: formatSize(limits.TmpBytes)},
	}
}

// commandResult is the answer of a command that ran.
type commandResult struct {
	ExitCode *int   `json:"exit_code"`
	Stdout   string `json:"stdout"`
	Stderr   string `json:"stderr"`
}

// commandResultOf returns nil for any other answer.
func commandResultOf(call calls.Call, output []byte) *commandResult {
	var result commandResult
	if call.Command == nil || json.Unmarshal(output, &result) != nil || result.ExitCode == nil {
		return nil
	}
	return &result
}

func (r commandResult) look() look {
	label := fmt.Sprintf("Exit status %d", *r.ExitCode)
	if *r.ExitCode == 0 {
		return look{label, "✓", "good"}
	}
	return look{label, "✕", "bad"}
}

func formatSize(bytes int64) string {
	if bytes < 1<<10 {
		return countOf(int(bytes), "byte")
	}
	size, units := float64(bytes)/(1<<10), []string{"KiB", "MiB", "GiB", "TiB"}
	for size >= 1<<10 && len(units) > 1 {
		size, units = size/(1<<10), units[1:]
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", size), ".0") + " " + units[0]
}

// answerDocument takes an answer apart for showing. An upstream's images and files are only named.
func answerDocument(call calls.Call, answer []byte) node {
	if call.MCP != nil {
		answer = []byte(mcpresult.WithoutData(string(answer)))
	}
	return parseDocument(answer)
}
