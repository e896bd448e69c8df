package web

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/twokey/twokey/internal/testenv"
)

// This reads the templates, and so also finds the forms that a page shows only now and then.
func TestEveryFormThatPostsStartsWithItsGuard(t *testing.T) {
	t.Parallel()
	templates, err := filepath.Glob("*.templ")
	testenv.Must(t, err)
	opening, found := regexp.MustCompile(`<form [^>]*method="post".*\n.*`), 0
	for _, path := range append(templates, "../demo/pages.templ") {
		source, err := os.ReadFile(path)
		testenv.Must(t, err)
		for _, form := range opening.FindAllString(string(source), -1) {
			found++
			if !strings.Contains(form, "FormGuard(") {
				t.Errorf("a form in %s does not start with FormGuard:\n%s", path, form)
			}
		}
	}
	testenv.Less(t, 15, found)
}
