// Package zone reads the names of time zones.
package zone

import (
	"strings"
	"time"
	_ "time/tzdata" // A container may have no zone files.

	"github.com/twokey/twokey/api"
)

// Load returns the zone with an IANA name, or UTC for no name.
func Load(name string) (*time.Location, error) {
	name = strings.TrimSpace(name)
	location, err := time.LoadLocation(name)
	if err != nil || location == time.Local { // "Local" would mean something else on each server.
		return nil, api.Problemf(api.ProblemInvalidParameter, "%q is not a time zone. Write its IANA name, with its capitals, such as America/Los_Angeles or UTC.", name)
	}
	return location, nil
}

// StartOfDay returns the first instant in a zone of the day that date shows on its own clock. That is midnight,
// the first of two midnights, or the moment at which the clocks skip midnight, for which time.Date promises nothing.
func StartOfDay(date time.Time, location *time.Location) time.Time {
	midnight := time.Date(date.Year(), date.Month(), date.Day(), 0, 0, 0, 0, time.UTC)
	// No zone is over 14 hours ahead of UTC, and all of today's offsets and changes are on a quarter of an hour.
	for at := midnight.Add(-15 * time.Hour).In(location); ; at = at.Add(15 * time.Minute) {
		if _, offset := at.Zone(); !at.Add(time.Duration(offset) * time.Second).Before(midnight) {
			return at
		}
	}
}
