package testenv

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// KeyPair is a self-signed certificate for 127.0.0.1.
type KeyPair struct {
	CertFile, KeyFile string
	// Trust is the configuration of a client that trusts this certificate alone.
	Trust *tls.Config
}

// NewKeyPair writes a new certificate and its key to a folder, over any that are there.
func NewKeyPair(t testing.TB, folder string) KeyPair {
	t.Helper()
	return NewKeyPairAround(t, folder, time.Now())
}

// NewKeyPairAround is NewKeyPair for a certificate that is valid for an hour on each side of a time.
func NewKeyPairAround(t testing.TB, folder string, at time.Time) KeyPair {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	Must(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: rand.Text()}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: at.Add(-time.Hour), NotAfter: at.Add(time.Hour),
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	Must(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	Must(t, err)
	pair := KeyPair{filepath.Join(folder, "cert.pem"), filepath.Join(folder, "key.pem"), &tls.Config{RootCAs: x509.NewCertPool()}}
	public := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})
	pair.Trust.RootCAs.AppendCertsFromPEM(public)
	Must(t, os.WriteFile(pair.CertFile, public, 0o600))
	Must(t, os.WriteFile(pair.KeyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}), 0o600))
	return pair
}
