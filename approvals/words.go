package approvals

import (
	"slices"
	"strings"

	"github.com/twokey/twokey/dualcontrol"
)

func listGroups(groups []string, conjunction string) string {
	names := slices.Clone(groups)
	if i := slices.Index(names, dualcontrol.AnyReviewer); i >= 0 {
		if names[i] = "another reviewer"; conjunction == "or" {
			return names[i]
		}
	}
	return join(names, conjunction)
}

func join(names []string, conjunction string) string {
	if len(names) < 2 {
		return strings.Join(names, "")
	}
	return strings.Join(names[:len(names)-1], ", ") + " " + conjunction + " " + names[len(names)-1]
}

func withComment(text, comment string) string {
	if comment == "" {
		return text + "."
	}
	return text + ": " + sentence(comment)
}

func sentence(text string) string {
	if strings.HasSuffix(text, ".") || strings.HasSuffix(text, "!") || strings.HasSuffix(text, "?") {
		return text
	}
	return text + "."
}
