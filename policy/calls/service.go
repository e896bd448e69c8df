package calls

import (
	"maps"
	"slices"
	"strings"
	"time"
)

// Service is a backend's address, and who Twokey is to it, with its secrets unresolved. It is part of every
// request to the backend, so a change to it voids an approval. It has no place for a token.
type Service struct {
	Name   string  `json:"name"`
	URL    Text    `json:"url"`
	OAuth2 *OAuth2 `json:"oauth2,omitzero"`
	TLS    *TLS    `json:"tls,omitzero"`
}

// OAuth2 says how to get an access token with the client credentials grant.
type OAuth2 struct {
	TokenURL Text `json:"token_url"`
	ClientID Text `json:"client_id"`
	// ClientSecret is empty for a client that proves itself with its certificate.
	ClientSecret Text            `json:"client_secret,omitempty"`
	Scopes       []string        `json:"scopes,omitempty"`
	Params       map[string]Text `json:"params,omitempty"`
}

// TLS names PEM files on the worker.
type TLS struct {
	CAFile   Text `json:"ca_file,omitempty"`
	CertFile Text `json:"cert_file,omitempty"`
	KeyFile  Text `json:"key_file,omitempty"`
}

// ServiceEntry is all that the policy says of a service. What it adds to Service is in no digest.
type ServiceEntry struct {
	Service *Service
	Rate    Rate
	// Secrets names every ${SECRET} that the entry uses.
	Secrets []string
	// Check is the doctor's request. MustSucceed is false if the file names none, so that even a 404 will do.
	Check       Request
	MustSucceed bool
}

// Rate is the most requests in any Period. The zero Rate is no limit.
type Rate struct {
	Count  int
	Period time.Duration
}

// Need is how many requests one check of an action expects to send to a service, and how many its call then does.
type Need struct {
	Service     *Service
	Reads, Call int
}

// Setting is one part of a service, in words.
type Setting struct{ Name, Value string }

// Settings lists who Twokey is to the service. A nil Service has none.
func (s *Service) Settings() (settings []Setting) {
	if s == nil {
		return nil
	}
	add := func(name, value string) {
		if value != "" {
			settings = append(settings, Setting{name, value})
		}
	}
	add("Service", s.Name)
	if o := s.OAuth2; o != nil {
		add("Token from", o.TokenURL.String())
		add("Client", o.ClientID.String())
		add("Client secret", o.ClientSecret.String())
		add("Scopes", strings.Join(o.Scopes, " "))
		for _, name := range slices.Sorted(maps.Keys(o.Params)) {
			add("Token’s "+name, o.Params[name].String())
		}
	}
	if t := s.TLS; t != nil {
		add("Trusted authority", t.CAFile.String())
		add("Client certificate", t.CertFile.String())
		add("Client key", t.KeyFile.String())
	}
	return settings
}
