package app

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"
)

func (d doctor) checkSettings(ctx context.Context) {
	origin, originErr := d.Origin()
	_, retentionErr := d.retention()
	_, signInErr := d.SignIn.options()
	certificate, certificateErr := within(ctx, func(context.Context) (*certificate, error) { return d.certificate() })
	faults := []error{d.check(), originErr, retentionErr, signInErr, certificateErr, d.checkAddresses()}
	said := map[string]bool{}
	for _, err := range faults {
		if err != nil && !said[err.Error()] {
			said[err.Error()] = true
			d.report(Finding{Fault, "settings", err.Error(), "Change the variable or its flag. `twokey --help` lists them all."})
		}
	}
	if len(said) > 0 {
		return
	}
	d.report(Finding{Healthy, "settings", "People reach the server at " + origin + ".", ""})
	if certificate != nil {
		if leaf := certificate.current.Load().Leaf; time.Now().After(leaf.NotAfter) {
			d.report(Finding{Fault, "settings", "The certificate expired on " + leaf.NotAfter.Format(time.DateOnly) + ".", "Renew it, and send the server SIGHUP."})
		}
	}
	if host, _, _ := net.SplitHostPort(d.Listen); strings.HasPrefix(origin, "http:") && host != "localhost" && !net.ParseIP(host).IsLoopback() {
		d.report(Finding{
			Warning, "settings", "The server listens beyond loopback, and passwords and keys reach it unencrypted.",
			"Set TWOKEY_TLS_CERT and TWOKEY_TLS_KEY, or put it behind a proxy and set TWOKEY_BASE_URL to its https:// address.",
		})
	}
}

// checkAddresses finds what a server or a worker would refuse only as it starts.
func (s Settings) checkAddresses() error {
	for name, address := range map[string]string{"LISTEN": s.Listen, "WORKER_LISTEN": s.WorkerListen, "METRICS_LISTEN": s.MetricsListen} {
		if _, _, err := net.SplitHostPort(address); err != nil && address != "" {
			return fmt.Errorf("TWOKEY_%s must be a host and a port, such as 127.0.0.1:8080, not %q", name, address)
		}
	}
	if s.MetricsListen == s.Listen && !strings.HasSuffix(s.Listen, ":0") {
		return errors.New("TWOKEY_METRICS_LISTEN must be an address of its own, and not that of TWOKEY_LISTEN")
	}
	for _, proxy := range s.TrustedProxies {
		if _, _, err := net.ParseCIDR(proxy); err != nil && net.ParseIP(proxy) == nil {
			return fmt.Errorf("TWOKEY_TRUSTED_PROXIES must list addresses or ranges, such as 10.0.0.0/8, not %q", proxy)
		}
	}
	return nil
}
