package policy

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/twokey/twokey/policy/internal/yamltree"
)

const longestSpan = 9999 * day

// Span is a length of time, written as in a policy file.
type Span time.Duration

// ParseSpan reads text such as 15m or 30d.
func ParseSpan(text string) (Span, error) {
	var problems Problems
	length := field{node: &yamltree.Node{Kind: yamltree.Scalar, Text: text}, problems: &problems}.duration(0, longestSpan)
	if len(problems) > 0 {
		return 0, errors.New(problems[0].Cause)
	}
	return Span(length), nil
}

func (s Span) String() string {
	if length := time.Duration(s); length > 0 && length%day == 0 {
		return fmt.Sprintf("%dd", length/day)
	}
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(time.Duration(s).String())
}
