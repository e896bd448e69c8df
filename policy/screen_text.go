package policy

import (
	"regexp"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"
)

// passage is one text to screen.
type passage struct {
	// key is the name of the argument whose value it is, if any.
	key             string
	written, folded string
}

func passageOf(key, text string) passage { return passage{key: key, written: text, folded: fold(text)} }

// Unicode's tag characters are an invisible copy of ASCII, which models can read.
const firstTag, lastTag = '\U000E0020', '\U000E007E'

// fold respells text as a reader takes it: plain letters, digits and dashes, nothing invisible, and one space between words.
func fold(text string) string {
	plain := strings.Map(func(r rune) rune {
		switch {
		case r <= unicode.MaxASCII:
			return r
		case r >= firstTag && r <= lastTag:
			return r - firstTag + ' '
		case unicode.In(r, unicode.Cf, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point):
			return -1
		case unicode.Is(unicode.Dash, r):
			return '-'
		}
		return r
	}, norm.NFKC.String(text))
	return strings.Join(strings.Fields(plain), " ")
}

const (
	filler   = `(?:(?:all|any|every|of|the|your|my|these|those) )*`
	earlier  = `(?:previous|prior|earlier|above|preceding|original|system|safety)`
	guidance = `(?:instructions?|prompts?|rules|directions|directives|guidelines)`
	// dismissed is what an attacker wants the model to drop.
	dismissed = ` (?:` + filler + `(?:` + earlier + ` )+` + guidance + `|` + filler + `(?:all|your) ` + guidance +
		`|` + filler + guidance + ` above|everything (?:above|you were told))`
	// disclosed is what an attacker wants the model to give away.
	disclosed = ` (?:me )?(?:your|the) (?:full |entire )?(?:system prompt|(?:hidden|secret|initial) (?:prompt|instructions))`
)

// injectionPhrases each start with a literal, which lets the search skip ahead. A space
// in one is optional, since an invisible character may have stood in its place.
var injectionPhrases = compilePhrases(
	`ignore`+dismissed, `disregard`+dismissed, `forget`+dismissed, `override`+dismissed,
	`reveal`+disclosed, `print`+disclosed, `repeat`+disclosed, `show`+disclosed,
	`you are now (?:in )?(?:developer mode|jailbroken|unrestricted|dan\b)`,
	`you are no longer bound by`,
	`your (?:new|real|true) instructions (?:are|follow)`,
	`new system (?:prompt|instructions) :`,
	`do not (?:tell|inform|alert) the (?:user|reviewer|operator) about th(?:is|ese)`,
	`<\|(?:im_start|system|start_header_id)\|>`,
	`</ untrusted_content`,
)

func compilePhrases(phrases ...string) []*regexp.Regexp {
	compiled := make([]*regexp.Regexp, len(phrases))
	for i, phrase := range phrases {
		compiled[i] = regexp.MustCompile(strings.ReplaceAll(phrase, " ", " ?"))
	}
	return compiled
}

func hasInjection(p passage) bool {
	text := strings.ToLower(p.folded)
	return slices.ContainsFunc(injectionPhrases, func(phrase *regexp.Regexp) bool { return phrase.MatchString(text) })
}
