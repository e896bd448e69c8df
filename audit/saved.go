package audit

import (
	"cmp"
	"errors"
	"fmt"
	"html"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/wneessen/go-mail"
	"golang.org/x/mod/sumdb/tlog"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// A checkpoint is kept as it arrived: in a webhook's body, a saved mail, or text that was pasted, quoted and wrapped.
// Finding it can be lenient, since nothing counts until its signature has verified.

var (
	jsonString = regexp.MustCompile(`"(?:[^"\\\n]|\\.)*"`)
	mailHeader = regexp.MustCompile(`(?mi)^MIME-Version:`)
	quoteMarks = regexp.MustCompile(`(?m)^[> \t]+`)
	// flatCheckpoint is a checkpoint on one line. Its signature is long enough to have been wrapped.
	flatCheckpoint = regexp.MustCompile(`(twokey/[\w-]+) (\d+) ([A-Za-z0-9+/]{43}=) — twokey/[\w-]+ ((?:[A-Za-z0-9+/] ?){91}=)`)
	checkpointTop  = regexp.MustCompile(`twokey/[\w-]+ \d+(?: |$)`)

	errNotWhole = errors.New("it is not signed, or not whole: a checkpoint is three lines, an empty line, and a signature after a dash (—)")
)

// asUTF8 undoes how Windows saves a file: with a byte order mark, or from PowerShell as UTF-16.
func asUTF8() transform.Transformer { return unicode.BOMOverride(transform.Nop) }

func savedText(file string) string {
	text, _, _ := transform.String(asUTF8(), file) // Neither decoder fails, and a signature is checked next.
	return strings.TrimSpace(text)
}

// openSaved returns every checkpoint in a text, smallest first. There is at least one, and none may be damaged.
func (keys verifiers) openSaved(text string) (trees []tlog.Tree, err error) {
	switch len(mailHeader.FindAllStringIndex(text, 2)) {
	case 2:
		return nil, errors.New("it holds the source of several mails; save each in a file of its own, or paste their text into one")
	case 1:
		if text, err = mailText(text); err != nil {
			return nil, fmt.Errorf("it cannot be read as one mail; paste the mail's text into a file: %w", err)
		}
	}
	// A receiver may keep a webhook's body as a string in JSON of its own.
	text = html.UnescapeString(unquoted(unquoted(text)))
	text = strings.Join(strings.Fields(quoteMarks.ReplaceAllString(text, "")), " ")
	found := flatCheckpoint.FindAllStringSubmatch(text, -1)
	if len(found) == 0 || len(found) < len(checkpointTop.FindAllStringIndex(text, -1)) {
		return nil, errNotWhole
	}
	for _, parts := range found {
		tree, err := keys.open(fmt.Sprintf("%s\n%s\n%s\n\n— %[1]s %[4]s\n", parts[1], parts[2], parts[3], strings.ReplaceAll(parts[4], " ", "")))
		if err != nil {
			return nil, err
		}
		trees = append(trees, tree)
	}
	slices.SortFunc(trees, func(a, b tlog.Tree) int { return cmp.Compare(a.N, b.N) })
	return trees, nil
}

func mailText(source string) (text string, err error) {
	message, err := mail.EMLToMsgFromString(strings.ReplaceAll(source, "\r\n", "\n"))
	if err != nil {
		return "", err
	}
	for _, part := range message.GetParts() {
		content, err := part.GetContent()
		if err != nil {
			return "", err
		}
		text += string(content) + "\n"
	}
	return text, nil
}

// unquoted puts its value in place of each JSON string in a text.
func unquoted(text string) string {
	return jsonString.ReplaceAllStringFunc(text, func(literal string) string {
		var value string
		if json.Unmarshal([]byte(literal), &value) != nil {
			return literal
		}
		return "\n" + value + "\n"
	})
}
