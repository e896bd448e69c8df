package app

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync/atomic"

	"github.com/twokey/twokey/models"
)

// certificate is the server's own, which can be replaced while it serves.
type certificate struct {
	chainFile, keyFile string
	current            atomic.Pointer[tls.Certificate]
}

// certificate loads the server's certificate. It returns nil if the server is to speak plain HTTP.
func (s Settings) certificate() (*certificate, error) {
	switch {
	case s.TLSCert == "" && s.TLSKey == "":
		return nil, nil
	case s.TLSCert == "" || s.TLSKey == "":
		return nil, errors.New("set both TWOKEY_TLS_CERT and TWOKEY_TLS_KEY, or neither")
	}
	c := &certificate{chainFile: s.TLSCert, keyFile: s.TLSKey}
	return c, c.load()
}

// load reads the files. If that fails, the last certificate stays in use.
func (c *certificate) load() error {
	pair, err := tls.LoadX509KeyPair(c.chainFile, c.keyFile)
	if err != nil {
		return fmt.Errorf("TWOKEY_TLS_CERT and TWOKEY_TLS_KEY must name PEM files with a certificate and its key: %w", err)
	}
	c.current.Store(&pair)
	return nil
}

func (c *certificate) secure(listener net.Listener) net.Listener {
	return tls.NewListener(listener, &tls.Config{
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return c.current.Load(), nil },
	})
}

func (s *Server) reloadCertificate(ctx context.Context) {
	if s.certificate == nil {
		return
	}
	err := s.certificate.load()
	// If the report fails, the next heartbeat carries it.
	_ = s.presence.Report(ctx, func(row *models.Server) {
		row.CertificateFault = ""
		if err != nil {
			row.CertificateFault = models.Storable(err.Error())
		}
	})
	if err != nil {
		s.log.Error("the certificate was not reloaded, so the last one stays in use", "error", err)
		return
	}
	s.log.Info("the certificate was reloaded", "file", s.certificate.chainFile)
}
