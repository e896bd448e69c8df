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
		return nil, api.Problemf(api.ProblemInvalidParameter, "%q is not a time zone. Write its IANA name, such as America/Los_Angeles or UTC.", name)
	}
	return location, nil
}
