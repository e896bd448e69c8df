package audit_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"golang.org/x/mod/sumdb/tlog"
	"golang.org/x/text/encoding/unicode"

	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models/dbtest"
)

func (f fixture) export(options audit.ExportOptions) []string {
	f.t.Helper()
	var bundle strings.Builder
	testenv.Must(f.t, f.Export(f.t.Context(), &bundle, options))
	return slices.Collect(strings.Lines(bundle.String()))
}

func (f fixture) checkpointNote() []byte {
	f.t.Helper()
	checkpoint, err := f.Checkpoint(f.t.Context())
	testenv.Must(f.t, err)
	return []byte(checkpoint.Note)
}

func (f fixture) verifyOffline(lines []string, earlier []byte) (audit.Report, error) {
	return audit.VerifyPieces(f.t.Context(), []audit.Piece{{Reader: strings.NewReader(strings.Join(lines, ""))}}, f.PublicKey(), audit.Checks{Earlier: earlier})
}

func isBroken(t *testing.T, err error, eventID int64, cause string) {
	t.Helper()
	fault, ok := errors.AsType[*audit.BrokenError](err)
	if !ok {
		t.Fatalf("got %v, want a broken log", err)
	}
	testenv.Contains(t, fault.Error(), cause)
	testenv.Equal(t, fault.EventID, eventID)
}

// rehashed gives an event's line the leaf hash that fits it, as a careful forger would.
func rehashed(t *testing.T, line string) string {
	t.Helper()
	var parsed struct {
		Event struct {
			ID   int64  `json:"id"`
			Hash string `json:"hash"`
			Body string `json:"body"`
		} `json:"event"`
	}
	testenv.Must(t, json.Unmarshal([]byte(line), &parsed))
	e := parsed.Event
	return strings.Replace(line, e.Hash, tlog.RecordHash(fmt.Appendf(nil, "%d\n%s", e.ID, e.Body)).String(), 1)
}

func TestExportSealsAndStreamsABundleThatVerifiesOffline(t *testing.T) {
	each(t, func(t *testing.T, f fixture) {
		empty := f.checkpointNote()
		_, err := f.verifyOffline(f.export(audit.ExportOptions{}), empty)
		testenv.Must(t, err)
		f.grow(3)
		earlier := f.checkpointNote()
		testenv.Must(t, f.write(500))

		var progress []int64
		bare := f.export(audit.ExportOptions{Progress: func(_ string, done, total int64) { progress = append(progress, done, total) }})
		testenv.Equal(t, progress, []int64{500, 503, 503, 503})
		testenv.Lacks(t, strings.Join(bare, ""), "private comment", f.PublicKey())
		full := f.export(audit.ExportOptions{Payloads: true})
		testenv.Contains(t, full[1], "private comment 0")
		for _, bundle := range [][]string{bare, full} {
			report, err := f.verifyOffline(bundle, []byte(strings.ReplaceAll(strings.TrimSpace(string(earlier)), "\n", "\r\n")))
			testenv.Must(t, err)
			testenv.Equal(t, report, audit.Report{Sealed: 503, Earlier: 3, Checkpoint: string(f.checkpointNote())})
		}
	})
}

func TestFilesVerifyHoweverTheyWereSaved(t *testing.T) {
	t.Parallel()
	f := open(t, dbtest.SQLite(t), testenv.Secret)
	f.grow(3)
	bundle, checkpoint := strings.Join(f.export(audit.ExportOptions{}), ""), string(f.checkpointNote())
	_, err := f.verifyOffline([]string{bundle}, []byte(strings.ReplaceAll(checkpoint, "—", "-")))
	testenv.Contains(t, fmt.Sprint(err), "a signature after a dash")
	for name, save := range map[string]func(string) string{
		"blank lines around": func(text string) string { return "\n" + text + "\n \n" },
		"no last line feed":  strings.TrimSpace,
		"trailing blanks":    strings.NewReplacer("\n", " \n").Replace,
		"Notepad":            func(text string) string { return "\uFEFF" + strings.ReplaceAll(text, "\n", "\r\n") },
		"PowerShell": func(text string) string {
			saved, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(text, "\n", "\r\n"))
			testenv.Must(t, err)
			return saved
		},
	} {
		t.Run(name, func(t *testing.T) {
			verify := func(bundle string) (audit.Report, error) {
				return audit.VerifyPieces(t.Context(), []audit.Piece{{Reader: strings.NewReader(save(bundle))}}, save(f.PublicKey()+"\n"), audit.Checks{Earlier: []byte(save(checkpoint))})
			}
			report, err := verify(bundle)
			testenv.Must(t, err)
			testenv.Equal(t, report, audit.Report{Sealed: 3, Earlier: 3, Checkpoint: checkpoint})
			_, err = verify(strings.Replace(bundle, "ana@", "eve@", 1))
			isBroken(t, err, 1, "not the event that was sealed")
		})
	}
}

// The bundle is a header, events 1 to 4, a checkpoint, events 5 to 8 in lines 6 to 9, and a checkpoint.
func TestOfflineVerificationNamesTheFirstBrokenEvent(t *testing.T) {
	t.Parallel()
	f := open(t, dbtest.SQLite(t), testenv.Secret)
	f.grow(4)
	short := f.export(audit.ExportOptions{})
	f.grow(4)
	b, kept := f.export(audit.ExportOptions{Payloads: true}), f.checkpointNote()
	with := func(from, to int, lines ...string) []string { return slices.Concat(b[:from], lines, b[to:]) }
	moved := func(line string, from, to int) string {
		return strings.Replace(line, fmt.Sprintf(`"position":%d`, from), fmt.Sprintf(`"position":%d`, to), 1)
	}
	changed := strings.Replace(b[7], "ana@", "eve@", 1)

	for _, c := range []struct {
		name   string
		bundle []string
		event  int64
		cause  string
	}{
		{"changed", with(7, 8, changed), 6, "not the event that was sealed at position 5"},
		{"changed with its hash", with(7, 8, rehashed(t, strings.Replace(changed, "vote.cast", "vote.refused", 1))), 0, "not the ones that the earlier"},
		{"changed with its hash, before another checkpoint", with(2, 3, rehashed(t, strings.Replace(b[2], "ana@", "eve@", 1))), 1, "to position 3 are not the ones that were signed"},
		{"changed payload", with(7, 8, strings.Replace(b[7], "private", "public", 1)), 6, "payload was changed"},
		{"deleted", with(7, 8), 7, "at position 5, is missing"},
		{"deleted and the gap closed", with(3, 5, moved(b[4], 3, 2)), 1, "not the ones that were signed"},
		{"inserted", with(7, 7, moved(b[2], 1, 5)), 6, "position 5 is not its own"},
		{"appended", with(11, 11, moved(b[2], 1, 8)), 2, "no checkpoint covers"},
		{"reordered", with(7, 9, b[8], b[7]), 7, "at position 5, is missing"},
		{"reordered and renumbered", with(2, 4, moved(b[3], 2, 1), moved(b[2], 1, 2)), 1, "not the ones that were signed"},
		{"tail cut off", b[:8], 0, "covers 8 events, but the log ends after 6"},
		{"tail cut off at a checkpoint", b[:6], 0, "a checkpoint covers 8 events, but the log ends after 4"},
		{"tail cut off with its checkpoints", short, 0, "the earlier checkpoint covers 8 events, but the log ends after 4"},
		{"cut within a line", with(9, 11, b[9][:40]), 0, "line 10 of the bundle"},
		{"last checkpoint deleted", b[:10], 5, "no checkpoint covers"},
		{"older header", with(0, 1, short[0]), 0, "first line"},
		{"unchecked member", with(7, 8, `{"note":"approved by the board",`+b[7][1:]), 0, "line 8 of the bundle"},
	} {
		t.Run(c.name, func(t *testing.T) {
			_, err := f.verifyOffline(c.bundle, kept)
			isBroken(t, err, c.event, c.cause)
		})
	}
}

func TestOnlyTheGivenKeyIsTrusted(t *testing.T) {
	t.Parallel()
	f, forger := open(t, dbtest.SQLite(t), testenv.Secret), open(t, dbtest.SQLite(t), testenv.Secret+"-forged")
	f.grow(2)
	forger.grow(2)
	genuine, forged := f.export(audit.ExportOptions{}), forger.export(audit.ExportOptions{})
	refused := func(lines []string, earlier []byte, cause string) {
		t.Helper()
		_, err := f.verifyOffline(lines, earlier)
		testenv.Contains(t, fmt.Sprint(err), cause)
	}
	refused(forged, nil, "not signed with this key")
	refused(slices.Concat([]string{fmt.Sprintf(`{"key":%s,%s`, []byte(canon.Marshal(forger.PublicKey())), forged[0][1:])}, forged[1:]), nil, "not a bundle")
	refused(slices.Concat(genuine[:1], forged[1:]), nil, "not signed with this log's key")
	refused(genuine, forger.checkpointNote(), "the earlier checkpoint cannot be used")
	refused(genuine, []byte{}, "the earlier checkpoint cannot be used")
	refused(nil, nil, "not a bundle")
}

func TestAnEarlierCheckpointShowsATailCutOffWithItsCheckpoints(t *testing.T) {
	each(t, func(t *testing.T, f fixture) {
		f.grow(4, 4)
		kept := audit.Checks{Earlier: f.checkpointNote()}
		f.grow(1)
		_, err := f.Verify(t.Context(), kept)
		testenv.Must(t, err)

		f.tamper("DELETE FROM events WHERE id > 4", "DELETE FROM checkpoints WHERE size > 4",
			fmt.Sprintf("DELETE FROM tree_hashes WHERE stored_index >= %d", tlog.StoredHashCount(4)))
		f.verifies(4, 0)
		_, err = f.Verify(t.Context(), kept)
		isBroken(t, err, 0, "the earlier checkpoint covers 8 events, but the log ends after 4")

		// The log grows past the cut, under valid signatures.
		f.grow(6)
		f.verifies(10, 0)
		_, err = f.Verify(t.Context(), kept)
		isBroken(t, err, 0, "its first 8 events are not the ones")
		_, err = f.verifyOffline(f.export(audit.ExportOptions{}), kept.Earlier)
		isBroken(t, err, 0, "its first 8 events are not the ones")
	})
}
