package policy

import (
	"path"
	"strings"
	"unicode/utf8"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/policy/internal/argv"
)

// Limits on a path, in bytes.
const (
	maxPath = 1024
	maxName = 255
)

// Resolve returns the clean, absolute form of a path that an agent wrote, which is WorkDir
// or lies in it. It looks at the text alone, and its error is a *Refusal.
func (w Workspace) Resolve(written string) (string, error) {
	clean := path.Clean(written)
	if !path.IsAbs(clean) {
		clean = path.Join(WorkDir, clean)
	}
	switch {
	case written == "":
		return "", violation("The path is empty. Name a place in %s.", WorkDir)
	case max(len(written), len(clean)) > maxPath:
		return "", violation("The path is longer than %d bytes. Use a shorter one.", maxPath)
	case !utf8.ValidString(written) || strings.ContainsFunc(written, argv.Hidden):
		return "", violation("The path has a control character in it. Use printable characters only.")
	case strings.HasPrefix(written, "~"):
		return "", violation("There is no home folder for ~ to stand for. Use a path in %s.", WorkDir)
	case !strings.HasPrefix(clean+"/", WorkDir+"/"):
		return "", violation("The path %q is outside the workspace. Use a path in %s.", written, WorkDir)
	}
	denied := w.Denied()
	for _, name := range strings.Split(clean, "/")[2:] {
		if len(name) > maxName {
			return "", violation("A name in the path is longer than %d bytes. Use a shorter one.", maxName)
		}
		if denied(name) {
			return "", violation("Policy denies files and folders named %q. Go on without it, or ask the user for what you need.", name)
		}
	}
	return clean, nil
}

func violation(format string, args ...any) error {
	return refuse(api.CodePolicyViolation, format, args...)
}
