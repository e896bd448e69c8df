// Package notifytest has receivers of notifications on loopback, for tests.
package notifytest

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"mime"
	"mime/multipart"
	"net"
	"net/mail"
	"strings"
	"sync"
	"testing"

	"github.com/emersion/go-sasl"
	"github.com/emersion/go-smtp"

	"github.com/twokey/twokey/internal/testenv"
)

// Secrets that the receivers expect.
const (
	Password      = "the-mail-password"
	WebhookSecret = "whsec_dGhlLXRlc3RzLW93bi1zaWduaW5nLWtleS0wMTIz"
)

// Mail is one that was taken.
type Mail struct {
	To                  []string
	Header              mail.Header
	Subject, Text, HTML string
	// Source is the mail as a program saves it.
	Source string
	// Greeting is the name that the client gave in EHLO.
	Greeting  string
	Encrypted bool
}

// MailServer speaks SMTP. It wants a full name in EHLO, refuses gone@ for good, and full@ for now.
type MailServer struct {
	Port   int
	CAFile string
	mode   string
	mails  inbox[Mail]
}

// NewMailServer starts a server whose TLS is as the policy's `tls` key would say.
func NewMailServer(t *testing.T, mode string) *MailServer {
	pair := testenv.NewKeyPair(t, t.TempDir())
	certificate, err := tls.LoadX509KeyPair(pair.CertFile, pair.KeyFile)
	testenv.Must(t, err)
	config := &tls.Config{Certificates: []tls.Certificate{certificate}}
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	testenv.Must(t, err)
	s := &MailServer{Port: listener.Addr().(*net.TCPAddr).Port, CAFile: pair.CertFile, mode: mode}

	server := smtp.NewServer(smtp.BackendFunc(func(conn *smtp.Conn) (smtp.Session, error) {
		if !strings.Contains(conn.Hostname(), ".") {
			return nil, &smtp.SMTPError{Code: 504, Message: "Helo command rejected: need fully-qualified hostname"}
		}
		return &session{server: s, conn: conn}, nil
	}))
	server.ErrorLog = log.New(io.Discard, "", 0)
	switch mode {
	case "starttls":
		server.TLSConfig = config
	case "implicit":
		listener = tls.NewListener(listener, config)
	}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) })
	t.Cleanup(func() {
		_, _ = server.Close(), listener.Close()
		serving.Wait()
	})
	return s
}

// Channel returns the policy's text for a channel to the server. The password is ${SMTP_PASSWORD}.
func (s *MailServer) Channel() string {
	secure := fmt.Sprintf(", username: twokey, password: '${SMTP_PASSWORD}', ca_file: '%s'", s.CAFile)
	if s.mode == "off" {
		secure = ""
	}
	return fmt.Sprintf("{email: {host: 127.0.0.1, port: %d, from: 'Twokey <twokey@example.com>', tls: %s%s}}", s.Port, s.mode, secure)
}

// Take returns the mails that have come since the last call.
func (s *MailServer) Take() []Mail { return s.mails.take() }

type session struct {
	server   *MailServer
	conn     *smtp.Conn
	signedIn bool
	to       []string
}

func (*session) AuthMechanisms() []string { return []string{sasl.Plain} }

func (s *session) Auth(string) (sasl.Server, error) {
	return sasl.NewPlainServer(func(_, _, password string) error {
		if s.signedIn = password == Password; !s.signedIn {
			return &smtp.SMTPError{Code: 535, Message: password + " is wrong"}
		}
		return nil
	}), nil
}

func (s *session) Mail(string, *smtp.MailOptions) error {
	if !s.signedIn && s.server.mode != "off" {
		return smtp.ErrAuthRequired
	}
	return nil
}

func (s *session) Rcpt(to string, _ *smtp.RcptOptions) error {
	switch {
	case strings.HasPrefix(to, "gone@"):
		return &smtp.SMTPError{Code: 550, Message: "no such user"}
	case strings.HasPrefix(to, "full@"):
		return &smtp.SMTPError{Code: 452, Message: "the mailbox is full"}
	}
	s.to = append(s.to, to)
	return nil
}

func (s *session) Data(data io.Reader) error {
	source, err := io.ReadAll(data)
	if err != nil {
		return err
	}
	message, err := mail.ReadMessage(bytes.NewReader(source))
	if err != nil {
		return err
	}
	taken := Mail{To: s.to, Header: message.Header, Source: string(source), Greeting: s.conn.Hostname()}
	_, taken.Encrypted = s.conn.TLSConnectionState()
	if taken.Subject, err = new(mime.WordDecoder).DecodeHeader(message.Header.Get("Subject")); err != nil {
		return err
	}
	_, parameters, err := mime.ParseMediaType(message.Header.Get("Content-Type"))
	if err != nil {
		return err
	}
	parts := multipart.NewReader(message.Body, parameters["boundary"])
	for _, into := range []*string{&taken.Text, &taken.HTML} {
		part, err := parts.NextPart()
		if err != nil {
			return err
		}
		body, err := io.ReadAll(part)
		if err != nil {
			return err
		}
		*into = string(body)
	}
	s.server.mails.add(taken)
	return nil
}

func (s *session) Reset()      { s.to = nil }
func (*session) Logout() error { return nil }
