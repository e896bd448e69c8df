package policy

import (
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/policy/internal/argv"
	"github.com/twokey/twokey/policy/internal/yamltree"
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
	for _, name := range strings.Split(clean, "/")[2:] {
		if len(name) > maxName {
			return "", violation("A name in the path is longer than %d bytes. Use a shorter one.", maxName)
		}
		if w.Denies(name) {
			return "", violation("Policy denies files and folders named %q. Go on without it, or ask the user for what you need.", name)
		}
	}
	return clean, nil
}

// Denies reports whether a file or folder of this name is off limits.
func (w Workspace) Denies(name string) bool {
	name = foldName(name)
	return slices.ContainsFunc(w.DenyNames, func(pattern string) bool {
		matched, err := path.Match(foldName(pattern), name)
		return matched || err != nil
	})
}

// foldName gives one spelling to the names that some file systems take for the same.
func foldName(name string) string { return norm.NFC.String(cases.Fold().String(name)) }

func violation(format string, args ...any) error {
	return refuse(api.CodePolicyViolation, format, args...)
}

func loadDenyNames(f field) []string {
	if !f.present() {
		return []string{".env", ".envrc"}
	}
	if f.node.Kind == yamltree.Null {
		f.fail("has no value; to deny no names, write []")
	}
	var patterns []string
	for _, item := range f.items() {
		pattern, ok := item.scalar()
		if _, err := path.Match(pattern, ""); ok && (err != nil || pattern == "" || strings.Contains(pattern, "/")) {
			item.fail("%q is not valid: use a pattern for one name, without /, such as .env or \"*.pem\"", pattern)
		}
		patterns = append(patterns, pattern)
	}
	return patterns
}
