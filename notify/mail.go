package notify

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	_ "embed" // For the templates.
	"errors"
	"fmt"
	htmltemplate "html/template"
	"net"
	"net/textproto"
	"net/url"
	"os"
	"strings"
	texttemplate "text/template"

	"github.com/wneessen/go-mail"

	"github.com/twokey/twokey/policy"
)

var (
	//go:embed mail.txt
	textSource string
	//go:embed mail.html
	htmlSource string

	textBody = texttemplate.Must(texttemplate.New("text").Parse(textSource))
	htmlBody = htmltemplate.Must(htmltemplate.New("html").Parse(htmlSource))
)

func (s *Sender) sendMail(ctx context.Context, server policy.Email, message Message) *Failure {
	resolved, failure := s.resolve(server.Host, server.Username, server.Password)
	if failure != nil {
		return failure
	}
	host, username, password := resolved[0], resolved[1], resolved[2]
	trust, failure := tlsConfig(host, server.CAFile)
	if failure != nil {
		return failure
	}
	words := s.compose(message.Notices)
	if len(message.Alerts) > 0 {
		words = alertLetter(message.Alerts)
	}
	msg, err := mailOf(server.From, message.To, words)
	if err != nil {
		return &Failure{Cause: "The mail could not be written: " + err.Error() + ".", Permanent: true}
	}
	options := []mail.Option{
		mail.WithPort(server.Port), mail.WithTimeout(Timeout), mail.WithTLSConfig(trust),
		mail.WithDialContextFunc(dialer(ctx, server.TLS, trust)), mail.WithHELO(s.greeting(msg.GetFrom()[0].Address)),
	}
	if server.TLS != policy.StartTLS {
		options = append(options, mail.WithTLSPolicy(mail.NoTLS)) // No STARTTLS, that is.
	}
	if password != "" {
		options = append(options, mail.WithOpportunisticSMTPAuth(mail.SMTPAuthPlain, mail.SMTPAuthLogin), mail.WithUsername(username), mail.WithPassword(password))
	}
	client, err := mail.NewClient(host, options...)
	if err == nil {
		err = client.DialAndSendWithContext(ctx, msg)
	}
	// A server that took the mail and then hung up rudely must not get it again.
	if err == nil || msg.IsDelivered() {
		return nil
	}
	return mailFailure(err, password)
}

// greeting returns the name for EHLO, which must be a full one (RFC 5321). A container's own name is not.
func (s *Sender) greeting(from string) string {
	if console, err := url.Parse(s.baseURL); err == nil && strings.Contains(console.Hostname(), ".") && net.ParseIP(console.Hostname()) == nil {
		return console.Hostname()
	}
	return from[strings.LastIndex(from, "@")+1:]
}

// dialer ends its connection with the attempt. go-mail bounds each step but not the whole, and leaves it open if a greeting fails.
func dialer(attempt context.Context, mode policy.TLSMode, trust *tls.Config) mail.DialContextFunc {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		dial := new(net.Dialer).DialContext
		if mode == policy.ImplicitTLS {
			dial = (&tls.Dialer{Config: trust}).DialContext
		}
		conn, err := dial(ctx, network, address)
		if err == nil {
			context.AfterFunc(attempt, func() { _ = conn.Close() })
		}
		return conn, err
	}
}

func tlsConfig(host, caFile string) (*tls.Config, *Failure) {
	config := &tls.Config{ServerName: host, MinVersion: tls.VersionTLS12}
	if caFile == "" {
		return config, nil
	}
	certificates, err := os.ReadFile(caFile)
	if err != nil {
		return nil, failf("The worker cannot read the ca_file: %v.", err)
	}
	if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(certificates) {
		return nil, failf("The ca_file holds no certificate in PEM form.")
	}
	return config, nil
}

func mailOf(from, to string, l letter) (*mail.Msg, error) {
	subject := l.Title
	if len(l.Items) == 1 {
		// Mail programs would decode what looks like an encoded word, into any characters at all.
		subject += ": " + strings.ReplaceAll(l.Items[0].Headline, "=?", "= ?")
	}
	msg := mail.NewMsg(mail.WithNoDefaultUserAgent())
	msg.Subject(subject)
	msg.SetGenHeader("Auto-Submitted", "auto-generated")
	return msg, errors.Join(msg.From(from), msg.To(to), msg.SetBodyTextTemplate(textBody, l), msg.AddAlternativeHTMLTemplate(htmlBody, l))
}

func mailFailure(err error, password string) *Failure {
	if cause, known := connectionFault(err); known {
		return &Failure{Cause: cause}
	}
	text, code := strings.TrimPrefix(err.Error(), "dial failed: "), 0
	if reply, ok := errors.AsType[*textproto.Error](err); ok {
		code = reply.Code
	} else if refusal, ok := errors.AsType[*mail.SendError](err); ok {
		text, _, _ = strings.Cut(refusal.Error(), ", affected ")
		code = refusal.ErrorCode()
	}
	if password != "" {
		text = strings.ReplaceAll(text, password, "…")
	}
	// A server may echo what it was sent, in any encoding.
	if strings.HasPrefix(text, "SMTP AUTH failed") && code != 0 {
		text = fmt.Sprintf("the server refused the username and password, with code %d", code)
	}
	return &Failure{Cause: "The mail was not taken: " + line(text, maxSentence) + ".", Permanent: code/100 == 5}
}
