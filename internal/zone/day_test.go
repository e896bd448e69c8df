package zone

import (
	"testing"
	"time"

	"github.com/twokey/twokey/internal/testenv"
)

func TestStartOfDay(t *testing.T) {
	for _, c := range []struct{ why, zone, day, want string }{
		{"the clocks go forward later that day", "America/Los_Angeles", "2026-03-08", "2026-03-08T00:00:00-08:00"},
		{"the day before had 25 hours", "America/Los_Angeles", "2026-11-02", "2026-11-02T00:00:00-08:00"},
		{"45 minutes", "Asia/Kathmandu", "2027-01-01", "2027-01-01T00:00:00+05:45"},
		{"14 hours ahead", "Pacific/Kiritimati", "2028-12-31", "2028-12-31T00:00:00+14:00"},
		{"midnight is skipped", "America/Santiago", "2024-09-08", "2024-09-08T01:00:00-03:00"},
		{"the hour before midnight comes twice", "America/Santiago", "2024-04-07", "2024-04-07T00:00:00-04:00"},
		{"midnight comes twice", "America/Havana", "2024-11-03", "2024-11-03T00:00:00-04:00"},
		{"the day is skipped", "Pacific/Apia", "2011-12-30", "2011-12-31T00:00:00+14:00"},
	} {
		t.Run(c.why, func(t *testing.T) {
			location, err := Load(c.zone)
			testenv.Must(t, err)
			day, err := time.Parse(time.DateOnly, c.day)
			testenv.Must(t, err)
			testenv.Equal(t, StartOfDay(day, location).Format(time.RFC3339), c.want)
		})
	}
}
