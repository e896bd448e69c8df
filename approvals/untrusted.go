package approvals

import (
	"context"
	"html"
	"regexp"
	"strings"

	"gorm.io/gorm"

	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/models"
)

// labelLike finds whatever a model could take for the start of our label: in any case, with
// any bracket like <, and with spaces or invisible characters anywhere in it.
var labelLike = regexp.MustCompile(`(?i)[<＜﹤‹〈⟨《]([\s\pZ\pC\pM/\\／]*` + strings.Join(strings.Split("untrusted", ""), `[\s\pZ\pC\pM]*`) + `)`)

// labelUntrusted wraps content so that it cannot close the label, or open another.
func labelUntrusted(source string, content []byte) string {
	inside := labelLike.ReplaceAllString(strings.ToValidUTF8(string(content), "\uFFFD"), "&lt;$1")
	return `<untrusted_content source="` + html.EscapeString(source) + "\">\n" + inside + "\n</untrusted_content>"
}

// firstUntrusted asks for the id of the first action that brought untrusted
// content into a run. An agent's actions that name no run count as one.
func firstUntrusted(db *gorm.DB, agent, runID string) *models.Answer[string] {
	return models.Values[string](db, "SELECT COALESCE(MIN(id), '') FROM actions WHERE agent = ? AND run_id = ? AND source <> ''", agent, runID)
}

// Expose must succeed before an agent's finished action is shown in a run that may not be its own, as after a
// reconnect. If the output is untrusted, that run has then read it too. The runs are as for SubmitOrJoin.
func (s *Service) Expose(ctx context.Context, a *models.Action, run, spareRun string) error {
	if a.Source == "" || !a.Status.Done() {
		return nil
	}
	inForce, err := s.Policy(ctx)
	if err != nil {
		return err
	}
	name := runOrSpare(inForce, a.Profile, run, spareRun)
	if err := checkText("run", name, maxName); err != nil || name == "" || name == a.Run {
		return err
	}
	return s.db.Write(ctx, func(tx *models.Tx) error {
		reader, err := runByUse(tx, inForce, a, name)
		if err != nil {
			return err
		}
		tainted := tx.Exec("UPDATE runs SET tainted_by = ? WHERE id = ? AND tainted_by = ''", a.ID, reader.ID)
		if tainted.RowsAffected == 0 {
			return tainted.Error
		}
		return s.audit.Append(tx, audit.Entry{Type: audit.RunTainted, Actor: audit.System, Details: audit.Details{RunID: reader.ID, TaintedBy: a.ID}})
	})
}
