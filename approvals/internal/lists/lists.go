// Package lists holds what the standard slices package lacks.
package lists

import (
	"slices"
)

// Map returns the items, each changed.
func Map[From, To any](items []From, change func(From) To) []To {
	changed := make([]To, len(items))
	for i, item := range items {
		changed[i] = change(item)
	}
	return changed
}

// Union returns the strings of both lists, sorted and once each.
func Union(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

// Clip returns at most so many characters of a text.
func Clip(text string, most int) string {
	if runes := []rune(text); len(runes) > most {
		return string(runes[:most])
	}
	return text
}
