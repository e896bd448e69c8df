package calls_test

import (
	"net/netip"
	"net/url"
	"strings"
	"testing"

	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/policy/calls"
)

// FuzzAdmit holds that what is admitted means a listed host to whoever parses it next, and has no second spelling.
func FuzzAdmit(f *testing.F) {
	fetch := calls.Fetch{Hosts: []calls.Host{{Name: "*.example"}, {Name: netip.IPv6Loopback().String()}}}
	for _, seed := range []string{"https://a.example/b/../%2e/c?d=%7e#e", "HTTP://ü.example.:80//%25", "http://[::1]/[ ]"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, written string) {
		admitted, err := fetch.Admit(written)
		if err != nil {
			return
		}
		parsed, err := url.Parse(admitted.String())
		testenv.Must(t, err)
		testenv.True(t, strings.HasSuffix(parsed.Host, ".example") || parsed.Host == "[::1]")
		again, err := fetch.Admit(admitted.String())
		testenv.Must(t, err)
		testenv.Equal(t, again.String(), admitted.String())
	})
}
