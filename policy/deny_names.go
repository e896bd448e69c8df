package policy

import (
	"path"
	"slices"
	"strings"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"

	"github.com/twokey/twokey/policy/internal/yamltree"
)

// defaultsEntry stands for defaultDenyNames in a list of the author's own.
const defaultsEntry = "$defaults"

// defaultDenyNames holds the names under which programs usually keep secrets.
var defaultDenyNames = []string{
	// Environment files.
	".env", `.env[._~\-]*`, "*.env", ".envrc", ".envrc.*", ".dev.vars", ".flaskenv",
	// Private keys, and stores of them.
	".ssh", ".gnupg", "id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*",
	"*.pem", "*.key", "*.p8", "*.p12", "*.pfx", "*.ppk", "*.jks", "*.keystore", "*.kdbx",
	// Passwords and tokens of tools.
	".netrc", "_netrc", ".npmrc", ".yarnrc.yml", ".pypirc", ".pgpass", ".my.cnf", ".git-credentials", ".htpasswd", ".docker", ".dockercfg", ".vault-token",
	// Clouds and deployments.
	".aws", ".azure", ".s3cfg", ".boto", ".kube", "kubeconfig", "credentials.json", "client_secret*.json", "service?account*.json",
	".secrets", "secrets.json", "secrets.toml", "secrets.yaml", "secrets.yml", ".terraformrc", "*.tfvars", "*.tfvars.json", "*.tfstate", "*.tfstate.*",
	// Samples, and what is public.
	"!*example", "!*sample", "!*.template", "!*.dist", "!example.env", "!sample.env", "!*.pub", "!cacert.pem",
}

func loadDenyNames(f field) []string {
	if !f.present() {
		return defaultDenyNames
	}
	if f.node.Kind == yamltree.Null {
		f.fail("has no value; to deny no names, write []")
	}
	var patterns []string
	for _, item := range f.items() {
		pattern, ok := item.scalar()
		glob := strings.TrimPrefix(pattern, "!")
		switch _, err := path.Match(glob, ""); {
		case pattern == defaultsEntry:
			patterns = append(patterns, defaultDenyNames...)
			continue
		case strings.HasPrefix(strings.ToLower(pattern), "$def"):
			item.fail("%q would deny only a file of that name; did you mean %s?", pattern, defaultsEntry)
		case ok && (err != nil || glob == "" || strings.Contains(glob, "/")):
			item.fail("%q is not valid: use a pattern for one name, without /, such as .env or \"*.pem\"", pattern)
		}
		patterns = append(patterns, pattern)
	}
	return patterns
}

// Denied returns a test of whether a file or folder of some name is off limits. Keep it to test many names.
func (w Workspace) Denied() func(name string) bool {
	patterns := make([]string, len(w.DenyNames))
	for i, pattern := range w.DenyNames {
		patterns[i] = foldName(pattern)
	}
	return func(name string) bool {
		name = foldName(name)
		denied, listed := lastMatch(patterns, name)
		if original := originalOf(name); !listed && original != name {
			denied, _ = lastMatch(patterns, original)
		}
		return denied
	}
}

func lastMatch(patterns []string, name string) (denied, listed bool) {
	for _, pattern := range slices.Backward(patterns) {
		glob, exception := strings.CutPrefix(pattern, "!")
		if matched, err := path.Match(glob, name); matched || err != nil {
			return !exception || err != nil, true
		}
	}
	return false, false
}

// originalOf returns the name of the file that a person's or an editor's backup copies, or else the name itself.
func originalOf(name string) string {
	if slices.Contains([]string{".bak", ".backup", ".old", ".orig", ".save"}, path.Ext(name)) {
		return strings.TrimSuffix(name, path.Ext(name))
	}
	return strings.Trim(name, "#~")
}

// foldName gives one spelling to the names that some file systems take for the same.
func foldName(name string) string { return norm.NFC.String(cases.Fold().String(name)) }
