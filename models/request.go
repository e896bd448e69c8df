package models

import "github.com/twokey/twokey/api"

// A request is an action that changes Twokey itself, such as who may approve. An admin asks for it, and a second person decides.

const (
	// RequestAgent is the API's.
	RequestAgent = api.RequestAgent
	// RequestPrefix starts the name of every kind of request, which stands where an action has its tool.
	RequestPrefix = "twokey:"
)

// IsRequest reports whether the action is a request. Its OnBehalfOf is then the admin who asked, if any.
func (a *Action) IsRequest() bool { return a.Agent == RequestAgent }

// Secret is a kind of credential that a change leads to.
type Secret string

// The secrets.
const (
	SecretLink Secret = "link"
	SecretKey  Secret = "key"
)

// Handover is a secret that a request has cleared, and that is not made until the requester collects it.
type Handover struct {
	Secret Secret `json:"secret"`
	// Subject is the person's address or the agent's name, and Mark their credentials as the request left them.
	Subject string `json:"subject"`
	Mark    string `json:"mark"`
}
