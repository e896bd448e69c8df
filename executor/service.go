package executor

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/twokey/twokey/executor/pace"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/egress"
	"github.com/twokey/twokey/policy/calls"
)

// services is what a worker remembers of the policy's services.
type services struct {
	mu sync.Mutex
	// policy is the version that entries came from.
	policy  string
	entries []calls.ServiceEntry
	// lines is by name. identities is by digest, so a token goes only to the address that it was got for.
	lines      map[string]*pace.Line
	identities map[string]*identity
}

// identity is the connections and the token of one calls.Service.
type identity struct {
	tokens tokens

	mu sync.Mutex
	// clients is made anew whenever the files hold other than pem.
	clients *clients
	pem     [3]string
}

// clients are for a service and for its token endpoint.
type clients struct{ service, issuer *egress.Client }

// travelAllowance lengthens each period, since a service counts requests as they arrive, and some take longer on the way.
const travelAllowance = 50 * time.Millisecond

// KeepServices applies the rates of a policy's services. It asks for them only if the version is new.
func (e *Executor) KeepServices(policyVersion string, entries func() []calls.ServiceEntry) {
	s := &e.services
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.policy == policyVersion {
		return
	}
	s.policy, s.entries = policyVersion, entries()
	for _, entry := range s.entries {
		s.line(entry.Service.Name).SetRate(calls.Rate{Count: entry.Rate.Count, Period: entry.Rate.Period + travelAllowance})
	}
}

func (s *services) lineOf(name string) *pace.Line {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.line(name)
}

func (s *services) line(name string) *pace.Line {
	if s.lines[name] == nil {
		s.lines[name] = &pace.Line{}
	}
	return s.lines[name]
}

func (s *services) identityOf(service *calls.Service) *identity {
	key := canon.Digest("service", service)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.identities[key] == nil {
		s.identities[key] = &identity{}
	}
	return s.identities[key]
}

func (s *services) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, id := range s.identities {
		id.mu.Lock()
		id.clients.close()
		id.mu.Unlock()
	}
}

func (c *clients) close() {
	if c != nil {
		c.service.Close()
		c.issuer.Close()
	}
}

// serviceKeys returns the files of the services' private keys.
func (e *Executor) serviceKeys() (paths []string) {
	e.services.mu.Lock()
	defer e.services.mu.Unlock()
	for _, entry := range e.services.entries {
		if files := entry.Service.TLS; files != nil {
			path, _ := e.pathOf(files.KeyFile) // Without its name, the file is not in use here.
			paths = append(paths, path)
		}
	}
	return paths
}

// pathOf returns "" for a file that is not named.
func (e *Executor) pathOf(file calls.Text) (string, error) {
	path, err := e.newSecrets().resolve(file, false)
	if path != "" && !filepath.IsAbs(path) {
		path = filepath.Join(e.config.PolicyFolder, path)
	}
	return path, err
}

// clientsOf reads the service's files each time, so that a renewed certificate needs no restart.
func (e *Executor) clientsOf(service *calls.Service, id *identity) (*clients, error) {
	files := service.TLS
	if files == nil {
		return &clients{e.client, e.client}, nil
	}
	var pem [3]string
	for i, file := range []calls.Text{files.CAFile, files.CertFile, files.KeyFile} {
		if file == nil {
			continue
		}
		path, err := e.pathOf(file)
		if err != nil {
			return nil, err
		}
		content, err := os.ReadFile(path)
		if err != nil {
			what := fmt.Sprintf("the %s of the service %s cannot be read", [...]string{"ca_file", "cert_file", "key_file"}[i], service.Name)
			return nil, setupError(withoutPath(what, err).Error())
		}
		pem[i] = string(content)
	}
	id.mu.Lock()
	defer id.mu.Unlock()
	if id.clients == nil || id.pem != pem {
		made, err := newClients(service, []byte(pem[0]), []byte(pem[1]), []byte(pem[2]))
		if err != nil {
			return nil, err
		}
		id.clients.close()
		id.tokens.drop(nil) // A token can be bound to the certificate that it was got with.
		id.clients, id.pem = made, pem
	}
	return id.clients, nil
}

// newClients trusts only the service's own authority for the service. Its token endpoint may have a public certificate too.
func newClients(service *calls.Service, authority, certificate, key []byte) (*clients, error) {
	var own, issuer egress.TLS
	if service.TLS.CertFile != nil {
		pair, err := tls.X509KeyPair(certificate, key)
		if err != nil {
			return nil, setupError(fmt.Sprintf(
				"the cert_file and key_file of the service %s are not a certificate and its unencrypted key, in PEM", service.Name))
		}
		own.Certificate, issuer.Certificate = &pair, &pair
	}
	if service.TLS.CAFile != nil {
		own.Roots = x509.NewCertPool()
		if !own.Roots.AppendCertsFromPEM(authority) {
			return nil, setupError(fmt.Sprintf("the ca_file of the service %s holds no certificate in PEM", service.Name))
		}
	}
	if service.TLS.CAFile != nil && service.OAuth2 != nil {
		var err error
		if issuer.Roots, err = x509.SystemCertPool(); err != nil {
			return nil, setupError("the system's certificate authorities cannot be read")
		}
		issuer.Roots.AppendCertsFromPEM(authority)
	}
	return &clients{egress.NewWith(own), egress.NewWith(issuer)}, nil
}

// under returns an address as it is sent, and fails unless it lies under the service's URL.
func under(service *calls.Service, address string, secrets *secrets) (string, error) {
	base, err := secrets.resolve(service.URL, true)
	if err != nil {
		return "", err
	}
	path, found := strings.CutPrefix(address, strings.TrimSuffix(base, "/"))
	switch {
	case strings.ContainsAny(base, "?#"), !found, path != "" && path[0] != '/':
		return "", setupError(fmt.Sprintf("the url of the service %s must have no ? or # once its secrets are filled in", service.Name))
	case service.TLS != nil && !strings.HasPrefix(strings.ToLower(base), "https://"):
		return "", setupError(fmt.Sprintf("the service %s has tls, so its url must start with https://", service.Name))
	case strings.HasSuffix(base, "/") && strings.HasPrefix(path, "//"):
		return base + path[len("//"):], nil // The first slash came with a secret.
	}
	return address, nil
}

// errStaleToken is a 401 to a token that had been kept from earlier. The service did nothing, and a new token may do.
var errStaleToken = setupError("the service no longer took its access token")

// route is the way of one request: with no service, just the usual client.
type route struct {
	client *egress.Client
	line   *pace.Line
	tokens *tokens
	token  *token
	// kept is true if the token is older than the request's turn.
	kept bool
}

// routeOf gives a request its service's token, and takes a slot for it. The request must then go at once.
func (e *Executor) routeOf(request *http.Request, service *calls.Service) (route, error) {
	if service == nil {
		return route{client: e.client}, nil
	}
	ctx, id := request.Context(), e.services.identityOf(service)
	t := turnOf(ctx)
	prepared, err := t.prepared(service.Name)
	if err != nil {
		return route{}, err
	}
	via, err := e.clientsOf(service, id)
	if err != nil {
		return route{}, err
	}
	r := route{client: via.service, line: e.services.lineOf(service.Name), tokens: &id.tokens}
	if service.OAuth2 != nil {
		if r.token, err = e.tokenFor(ctx, service, id, !prepared); err != nil {
			return route{}, err
		}
		r.kept = r.token.got.Before(t.began)
		request.Header.Set("Authorization", "Bearer "+r.token.value)
	}
	return r, t.take(ctx, service, r.line)
}

// heed takes in what an answer says about the service as a whole. Its error is errStaleToken.
func (r route) heed(status int, header http.Header) error {
	switch {
	case r.line != nil && (status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable):
		r.line.Pause(egress.RetryAfter(header))
	case r.token != nil && status == http.StatusUnauthorized:
		r.tokens.drop(r.token)
		if r.kept {
			return errStaleToken
		}
	}
	return nil
}

// ErrUnproven marks a service that answered the doctor, but not so as to say whether it takes its credentials.
var ErrUnproven = errors.New("it may or may not take its credentials")

// TryService sends a service's check with its credentials, and says in a clause what came of that.
func (e *Executor) TryService(ctx context.Context, entry calls.ServiceEntry) (string, error) {
	answer, err := e.read(ctx, entry.Check, nil)
	if err != nil {
		return "", errors.New(describe(err))
	}
	said := "it answered " + statusLine(answer.Status)
	switch status := answer.Status; {
	case outcomeOf(status) == Succeeded:
		return said, nil
	case entry.MustSucceed, status == http.StatusUnauthorized:
		return "", errors.New(said)
	case status == http.StatusNotFound, status == http.StatusMethodNotAllowed:
		return said + " at its bare url, as many do", nil
	}
	return "", fmt.Errorf("%s, so %w", said, ErrUnproven)
}
