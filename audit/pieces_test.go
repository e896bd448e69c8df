package audit_test

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models/dbtest"
)

func (f fixture) placeAfter(earlier string) (audit.Place, error) {
	path := filepath.Join(f.t.TempDir(), "earlier")
	testenv.Must(f.t, os.WriteFile(path, []byte(earlier), 0o600))
	file, err := os.Open(path)
	testenv.Must(f.t, err)
	defer func() { testenv.Must(f.t, file.Close()) }()
	return f.PlaceAfter(file)
}

// exportAfter makes a logged export, which is the first if earlier is empty.
func (f fixture) exportAfter(earlier string) string {
	f.t.Helper()
	options := audit.ExportOptions{By: audit.Operator}
	if earlier != "" {
		var err error
		options.Since, err = f.placeAfter(earlier)
		testenv.Must(f.t, err)
	}
	return strings.Join(f.export(options), "")
}

func verifyPieces(t *testing.T, keys string, checks audit.Checks, texts ...string) (audit.Report, error) {
	var pieces []audit.Piece
	for i, text := range texts {
		pieces = append(pieces, audit.Piece{Name: fmt.Sprint("file ", i), Reader: strings.NewReader(text)})
	}
	return audit.VerifyPieces(t.Context(), pieces, keys, checks)
}

func TestExportsThatContinueEachOtherVerifyAloneAndTogether(t *testing.T) {
	each(t, func(t *testing.T, f fixture) {
		var pieces []string
		var earlier string
		var size int64
		for _, count := range []int{1, 1, 3, 7, 2, 510, 1} {
			f.grow(count)
			earlier = f.exportAfter(earlier)
			report, err := verifyPieces(t, f.PublicKey(), audit.Checks{Partial: true, Earlier: f.checkpointNote()}, earlier)
			testenv.Must(t, err)
			testenv.Equal(t, []int64{report.From, report.Sealed}, []int64{size, size + int64(count) + 1})
			pieces, size = append(pieces, earlier, f.exportAfter(earlier)), report.Sealed
		}
		joined := strings.Join(pieces, "")
		slices.Reverse(pieces)
		for _, files := range [][]string{pieces, {joined}, {f.exportAfter(joined), joined}} {
			report, err := verifyPieces(t, f.PublicKey(), audit.Checks{}, files...)
			testenv.Must(t, err)
			testenv.Equal(t, []int64{report.From, report.Sealed}, []int64{0, size})
		}
		wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(joined, "\n", "\r\n"))
		testenv.Must(t, err)
		for _, saved := range []string{wide, string(f.checkpointNote())} {
			testenv.Equal(t, f.exportAfter(saved), pieces[0])
		}
	})
}

func TestTwoReadersOfAnIdleLogComeToRest(t *testing.T) {
	each(t, func(t *testing.T, f fixture) {
		f.grow(2)
		one, other := f.exportAfter(""), f.exportAfter("")
		f.grow(1)
		for range 3 {
			one, other = f.exportAfter(one), f.exportAfter(other)
		}
		testenv.Lacks(t, one+other, `"event"`)
		f.verifies(7, 0)
	})
}

func TestFaultsBetweenExportsAreNamed(t *testing.T) {
	t.Parallel()
	f := open(t, dbtest.SQLite(t), testenv.Secret)
	f.grow(2)
	a, first := f.exportAfter(""), f.checkpointNote()
	f.grow(2)
	b := f.exportAfter(a)
	f.grow(2)
	c, wide, last := f.exportAfter(b), f.exportAfter(a), f.checkpointNote()
	afterCut, err := f.placeAfter(c)
	testenv.Must(t, err)
	f.cutTo(3)
	isChanged(t, f.Export(t.Context(), io.Discard, audit.ExportOptions{Since: afterCut}), "9 events were read before, but the log now ends after 3")
	f.grow(3)
	fork := f.exportAfter(string(f.checkpointNote()))
	hash := regexp.MustCompile(`"hashes":\["(.*?)"`)
	otherStart := strings.Replace(c, hash.FindStringSubmatch(c)[1], hash.FindStringSubmatch(b)[1], 1)

	for cause, bad := range map[string]struct {
		checks audit.Checks
		files  []string
	}{
		"gap before this export: none holds positions 3 to 5":                 {files: []string{a, c}},
		"line 7: the audit log is broken: there is a gap":                     {files: []string{a + c}},
		"starts at position 3, but the one before it goes on to position 5":   {files: []string{a, b, wide}},
		"file 1: the audit log is broken: there is an overlap":                {files: []string{a, a}},
		"continues another history than the 6 events":                         {files: []string{a, b, fork}},
		"none holds positions 0 to 2; add the earlier ones":                   {files: []string{b, c}},
		"file 1: the audit log is broken: a checkpoint covers 6 events":       {files: []string{a, strings.SplitAfter(b, "\n")[0], c}},
		"the earlier checkpoint covers 10 events, but the log ends after 6":   {audit.Checks{Earlier: last}, []string{a, b}},
		"the earlier checkpoint covers 3 events, but the bundle starts after": {audit.Checks{Earlier: first, Partial: true}, []string{c}},
		"are not the ones that were signed":                                   {audit.Checks{Partial: true}, []string{otherStart}},
		"does not say where it starts":                                        {audit.Checks{Partial: true}, []string{strings.Replace(c, `"size":6`, `"size":7`, 1)}},
	} {
		_, err := verifyPieces(t, f.PublicKey(), bad.checks, bad.files...)
		testenv.Contains(t, fmt.Sprint(err), cause)
	}

	lines := slices.Collect(strings.Lines(b))
	for count := 1; count < len(lines); count++ {
		_, err := f.placeAfter(strings.Join(lines[:count], ""))
		testenv.Contains(t, fmt.Sprint(err), "cut short")
	}
	_, err = f.placeAfter("")
	testenv.Contains(t, fmt.Sprint(err), "no bundle, and no checkpoint")
}

func TestExportsContinueAcrossARotation(t *testing.T) {
	t.Parallel()
	old := open(t, dbtest.SQLite(t), testenv.Secret)
	old.grow(2)
	before := old.exportAfter("")
	old.grow(2)
	next := old.rotate(testenv.Secret + "2")
	after, keys := next.exportAfter(before), next.PublicKey()+" "+old.PublicKey()
	report, err := verifyPieces(t, keys, audit.Checks{}, before, after)
	testenv.Must(t, err)
	testenv.Equal(t, report.Sealed, 7)
	_, err = verifyPieces(t, keys, audit.Checks{}, before)
	testenv.Contains(t, fmt.Sprint(err), "not signed with this key")
}

func TestEveryCheckpointInASavedTextCounts(t *testing.T) {
	t.Parallel()
	f := open(t, dbtest.SQLite(t), testenv.Secret)
	f.grow(2)
	older := string(f.checkpointNote())
	f.grow(3)
	kept := string(f.checkpointNote())
	verify := func(text string) (audit.Report, error) {
		return f.Verify(t.Context(), audit.Checks{Earlier: []byte(text)})
	}
	body := `{"data":{"checkpoint":` + string(canon.Marshal(kept)) + `}}`
	for name, text := range map[string]string{
		"quoted":         "On Monday, Twokey wrote:\n> > " + strings.ReplaceAll(kept, "\n", "\n> > ") + "\nThanks",
		"wrapped":        strings.Replace(kept[:len(kept)-30]+"\n"+kept[len(kept)-30:], "— ", "—\u00a0", 1),
		"on one line":    strings.Join(strings.Fields(kept), " "),
		"escaped":        strings.NewReplacer("—", `\u2014`, "/", `\/`, "+", `\u002B`).Replace(body),
		"in an envelope": `10:00 received {"body":` + string(canon.Marshal(body)) + `}`,
		"several":        older + kept + older,
	} {
		report, err := verify(text)
		if err != nil || report.Earlier != 5 {
			t.Errorf("%s: a checkpoint of %d events, and %v", name, report.Earlier, err)
		}
	}
	_, err := verify(older + kept[:len(kept)-9])
	testenv.Contains(t, fmt.Sprint(err), "not whole")
	_, err = verify(older + strings.Replace(kept, "\n5\n", "\n4\n", 1))
	testenv.Contains(t, fmt.Sprint(err), "not signed with this log's key")

	// The checkpoints that were sent after a cut do not hide it.
	f.cutTo(2)
	f.grow(6)
	_, err = verify(kept + string(f.checkpointNote()))
	isBroken(t, err, 0, "its first 5 events are not the ones")
}
