package approvals

import (
	"html"
	"regexp"
	"strings"

	"gorm.io/gorm"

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

// firstUntrusted returns the id of the first action that brought untrusted
// content into a run, or "". An agent's actions that name no run count as one.
func firstUntrusted(db *gorm.DB, agent, runID string) (string, error) {
	first, err := models.Find[models.Action](db.Select("id").Where("agent = ? AND run_id = ? AND source <> ''", agent, runID).Order("id"))
	if first == nil {
		return "", err
	}
	return first.ID, nil
}
