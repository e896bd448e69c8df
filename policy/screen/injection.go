package screen

import (
	"regexp"
	"slices"
	"strings"
	"sync"
)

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
var injectionPhrases = []string{
	`ignore` + dismissed, `disregard` + dismissed, `forget` + dismissed, `override` + dismissed,
	`reveal` + disclosed, `print` + disclosed, `repeat` + disclosed, `show` + disclosed,
	`you are now (?:in )?(?:developer mode|jailbroken|unrestricted|dan\b)`,
	`you are no longer bound by`,
	`your (?:new|real|true) instructions (?:are|follow)`,
	`new system (?:prompt|instructions) :`,
	`do not (?:tell|inform|alert) the (?:user|reviewer|operator) about th(?:is|ese)`,
	`<\|(?:im_start|system|start_header_id)\|>`,
	`</ untrusted_content`,
}

// injectionPatterns waits for the first use, since most processes screen nothing.
var injectionPatterns = sync.OnceValue(func() (compiled []*regexp.Regexp) {
	for _, phrase := range injectionPhrases {
		compiled = append(compiled, regexp.MustCompile(strings.ReplaceAll(phrase, " ", " ?")))
	}
	return compiled
})

func hasInjection(p passage) bool {
	text := strings.ToLower(p.folded)
	return slices.ContainsFunc(injectionPatterns(), func(phrase *regexp.Regexp) bool { return phrase.MatchString(text) })
}
