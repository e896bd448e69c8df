package executor

import (
	"bytes"
	"mime"
	"regexp"
	"strings"

	"github.com/twokey/twokey/internal/egress"
)

// preamble is what can come before a document's first tag: a byte order mark, space, an XML declaration and comments.
const preamble = `(?is)^(?:[\s\x{FEFF}]|<\?xml[^>]*>|<!--(?:[^-]|-[^-]|--+[^->])*--+>)*`

var (
	pageStartPattern     = regexp.MustCompile(preamble + `<(?:!doctype\s+html|html)[\s>]`)
	fragmentStartPattern = regexp.MustCompile(preamble + `<(?:head|body|title|meta|script|form|div|h1|p)[\s>]`)
	dataStartPattern     = regexp.MustCompile(`^[\s\x{FEFF}]*(?:[{\["]|<\?xml)`)
	tagPattern           = regexp.MustCompile(`(?i)</?[a-z][a-z0-9]*[\s/>]`)
)

// isPage reports whether an answer is HTML. Content-Type alone cannot say: PHP and Express label JSON
// and a bare "OK" as text/html by default, and some proxies give their own pages no label.
func isPage(answer egress.Answer) bool {
	label, _, _ := mime.ParseMediaType(answer.Header.Get("Content-Type"))
	switch {
	case pageStartPattern.Match(answer.Body):
		return true
	case label == "text/html", label == "application/xhtml+xml":
		// A body that cannot show itself to be something else, being cut off or not UTF-8, is taken at its label.
		return !dataStartPattern.Match(answer.Body) && (answer.Truncated || bytes.IndexByte(answer.Body, 0) >= 0 || tagPattern.Match(answer.Body))
	}
	return !strings.HasSuffix(label, "xml") && fragmentStartPattern.Match(answer.Body)
}
