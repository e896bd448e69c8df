package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/twokey/twokey/internal/testenv"
)

// docPage is a Markdown file of the manual.
type docPage struct {
	path, text string
	// prose is the text without its blocks.
	prose  string
	blocks []docBlock
}

// docBlock is fenced code. Its line is that of the opening fence.
type docBlock struct {
	language, code string
	line           int
}

var (
	docFence   = regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```$")
	docSpan    = regexp.MustCompile("`([^`]+)`")
	docLink    = regexp.MustCompile(`\]\(([^)#\s]*)(?:#([^)\s]*))?\)`)
	docHeading = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInSlugs = regexp.MustCompile(`[^\pL\pN_ -]`)
)

func readPage(t *testing.T, path string) docPage {
	t.Helper()
	page := docPage{path: path, text: textOf(t, path)}
	page.prose = docFence.ReplaceAllString(page.text, "")
	for _, at := range docFence.FindAllStringSubmatchIndex(page.text, -1) {
		page.blocks = append(page.blocks, docBlock{page.text[at[2]:at[3]], page.text[at[4]:at[5]], 1 + strings.Count(page.text[:at[0]], "\n")})
	}
	return page
}

func manual(t *testing.T) (pages []docPage) {
	t.Helper()
	for _, path := range matching(t, "../*.md", "../docs/*.md", "../examples/*/*.md") {
		pages = append(pages, readPage(t, path))
	}
	return pages
}

func matching(t *testing.T, patterns ...string) (paths []string) {
	t.Helper()
	for _, pattern := range patterns {
		found, _ := filepath.Glob(pattern)
		if len(found) == 0 {
			t.Fatalf("no file matches %s", pattern)
		}
		paths = append(paths, found...)
	}
	return paths
}

func (p docPage) anchors() (slugs []string) {
	for _, heading := range docHeading.FindAllStringSubmatch(p.prose, -1) {
		slugs = append(slugs, strings.ReplaceAll(notInSlugs.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
	}
	return slugs
}

func TestTheDocsLinksLeadSomewhere(t *testing.T) {
	t.Parallel()
	for _, page := range manual(t) {
		for _, link := range docLink.FindAllStringSubmatch(docSpan.ReplaceAllString(page.prose, ""), -1) {
			file, anchor, target := link[1], link[2], page.path
			if strings.Contains(file, ":") {
				continue
			}
			if file != "" {
				target = filepath.Join(filepath.Dir(page.path), file)
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s links to %s, which does not exist", page.path, file)
			} else if anchor != "" && !slices.Contains(readPage(t, target).anchors(), anchor) {
				t.Errorf("%s links to %s#%s, but that page has only %q", page.path, file, anchor, readPage(t, target).anchors())
			}
		}
	}
}

func TestTheDocsAreAllListedInTheReadme(t *testing.T) {
	t.Parallel()
	for _, path := range matching(t, "../docs/*.md") {
		testenv.Contains(t, textOf(t, "../README.md"), "](docs/"+filepath.Base(path)+")")
	}
}
