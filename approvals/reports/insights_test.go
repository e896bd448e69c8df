package reports

import (
	"testing"
	"time"

	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/internal/zone"
)

func TestStepsFollowTheZonesClock(t *testing.T) {
	for _, c := range []struct {
		zone, now string
		step      time.Duration
		want      []string
	}{
		{"Asia/Kathmandu", "2027-01-01T00:10:00Z", time.Hour, []string{"01-01 04:00 +0545", "01-01 05:00 +0545", "01-01 06:00 +0545"}},
		{"America/Los_Angeles", "2026-11-01T09:30:00Z", time.Hour, []string{"11-01 01:00 -0700", "11-01 01:00 -0800", "11-01 02:00 -0800"}},
		{"America/Los_Angeles", "2026-11-03T02:45:00Z", day, []string{"11-01 00:00 -0700", "11-02 00:00 -0800", "11-03 00:00 -0800"}},
		{"America/Santiago", "2024-09-08T12:00:00Z", day, []string{"09-07 00:00 -0400", "09-08 01:00 -0300", "09-09 00:00 -0300"}},
		// It is Monday there, and still Sunday in UTC.
		{"Pacific/Auckland", "2026-09-27T12:00:00Z", 7 * day, []string{"09-21 00:00 +1200", "09-28 00:00 +1300", "10-05 00:00 +1300"}},
	} {
		location, err := zone.Load(c.zone)
		testenv.Must(t, err)
		now, err := time.Parse(time.RFC3339, c.now)
		testenv.Must(t, err)
		var bounds []string
		for _, bound := range (Period{Step: c.step, Steps: 2}).bounds(now.In(location)) {
			bounds = append(bounds, bound.Format("01-02 15:04 -0700"))
		}
		testenv.Equal(t, bounds, c.want)
	}
}
