package screen

import (
	"iter"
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

const (
	shortestCard, longestCard = 13, 19
	// labelReach is how many bytes before nine bare digits are searched for words that call them an SSN.
	labelReach = 40
)

var (
	uuidPattern = regexp.MustCompile(`[[:xdigit:]]{8}(?:-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}`)
	ssnLabel    = regexp.MustCompile(`(?:^|[^a-zA-Z])(?i:ssn)|[a-z]S(?:sn|SN)|(?i:social.?security)`)
)

// digitGroup is a run of digits that is no part of a word or a fraction.
type digitGroup struct {
	digits string
	// before is all the text that precedes it.
	before string
	// joint is the space or dash that ties it to the group before, or zero.
	joint byte
}

func isDigit(c byte) bool { return c >= '0' && c <= '9' }

func isAlnum(c byte) bool { return isDigit(c) || c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z' }

// chains yields each series of groups that single spaces or dashes join. It passes over UUIDs.
func chains(text string) iter.Seq[[]digitGroup] {
	if strings.Count(text, "-") >= 4 {
		text = uuidPattern.ReplaceAllLiteralString(text, "#")
	}
	return func(yield func([]digitGroup) bool) {
		var chain []digitGroup
		for start, end, lastEnd := 0, 0, 0; start < len(text); start = end + 1 {
			for end = start; end < len(text) && isAlnum(text[end]); {
				end++
			}
			group := digitGroup{digits: text[start:end], before: text[:start]}
			isFraction := start >= 2 && text[start-1] == '.' && isDigit(text[start-2])
			if start == end || isFraction || strings.Trim(group.digits, "0123456789") != "" {
				continue
			}
			switch {
			case len(chain) > 0 && start == lastEnd+1 && (text[lastEnd] == ' ' || text[lastEnd] == '-'):
				group.joint = text[lastEnd]
			case yield(chain):
				chain = chain[:0]
			default:
				return
			}
			chain, lastEnd = append(chain, group), end
		}
		yield(chain)
	}
}

// standsApart reports whether chain[from:to] is a number of its own, and not a piece of a longer one with dashes.
func standsApart(chain []digitGroup, from, to int) bool {
	dashed := func(g digitGroup) bool { return g.joint == '-' }
	tied := dashed(chain[from]) || to < len(chain) && dashed(chain[to])
	return !tied || !slices.ContainsFunc(chain[from+1:to], dashed)
}

func hasSSN(p passage) bool {
	labelledByKey := p.key != "" && ssnLabel.MatchString(p.key)
	for chain := range chains(p.folded) {
		for i, g := range chain {
			// Nine bare digits are far more often something else, so they count only where the text says what they are.
			if len(g.digits) == 9 && possibleSSN(g.digits[:3], g.digits[3:5], g.digits[5:]) &&
				(labelledByKey || ssnLabel.MatchString(g.before[max(0, len(g.before)-labelReach):])) {
				return true
			}
			if i+3 <= len(chain) && possibleSSN(g.digits, chain[i+1].digits, chain[i+2].digits) && standsApart(chain, i, i+3) {
				return true
			}
		}
	}
	return false
}

// possibleSSN rules out the numbers that are never issued.
func possibleSSN(area, group, serial string) bool {
	return len(area) == 3 && len(group) == 2 && len(serial) == 4 &&
		area != "000" && area != "666" && area[0] != '9' && group != "00" && serial != "0000"
}

func hasCardNumber(p passage) bool {
	for chain := range chains(p.folded) {
		for from := range chain {
			if startsCard(chain, from) {
				return true
			}
		}
	}
	return false
}

// startsCard looks no further than the longest card, which keeps the search linear.
func startsCard(chain []digitGroup, from int) bool {
	// Timestamps and padded ids start with 0 or 1, and one in ten of them passes the Luhn check.
	if chain[from].digits[0] < '2' {
		return false
	}
	digits := make([]byte, 0, longestCard)
	asPrinted, evenlyJoined := true, true
	for i := from; i < len(chain) && len(digits)+len(chain[i].digits) <= longestCard; i++ {
		digits = append(digits, chain[i].digits...)
		evenlyJoined = evenlyJoined && (i == from || chain[i].joint == chain[from+1].joint)
		// Among other numbers only a card's own grouping counts, or any long list of small numbers would hold one.
		alone := from == 0 && i == len(chain)-1 && evenlyJoined
		if len(digits) >= shortestCard && (asPrinted || alone) && standsApart(chain, from, i+1) && luhn(digits) {
			return true
		}
		asPrinted = asPrinted && len(chain[i].digits) >= 4
	}
	return false
}

func luhn(digits []byte) bool {
	sum := 0
	for i, c := range digits {
		n := int(c - '0')
		if (len(digits)-i)%2 == 0 {
			n = n*2%10 + n/5
		}
		sum += n
	}
	return sum%10 == 0
}
