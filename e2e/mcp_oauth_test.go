package e2e

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/oauth2/clientcredentials"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/internal/throwaway"
)

// No browser follows this redirect.
var desktopApp = testenv.IssuerClient{ID: "desktop-app", RedirectURIs: []string{"http://127.0.0.1/callback"}}

const otherResource = "https://other.example/mcp"

// withIssuer starts an issuer, and then a rig that takes its tokens. It returns the address of the MCP endpoint too.
func withIssuer(t *testing.T, downAtStart bool, more ...testenv.IssuerClient) (r *rig, issuer *testenv.Issuer, endpoint string) {
	t.Helper()
	address, err := throwaway.FreeAddress(t.Context())
	testenv.Must(t, err)
	endpoint = "http://" + address + "/mcp"
	issuer = testenv.StartIssuer(t, testenv.IssuerConfig{
		Clients: append(more, desktopApp), Resources: []string{endpoint, otherResource}, Scopes: []string{"tools"},
		Accounts: map[string]map[string]any{"u1": {"email": "Ann@example.com", "email_verified": true, "preferred_username": "a.lopez@corp.example"}},
	})
	if downAtStart {
		issuer.Halt()
	}
	r = embedded(t)
	r.Env = append(r.Env, "TWOKEY_MCP_WAIT=1ms", "TWOKEY_MCP_ISSUER="+issuer.URL, "TWOKEY_MCP_SCOPES=tools", "TWOKEY_BASE_URL=http://"+address,
		"TWOKEY_MCP_CLIENTS=desktop-app=support-bot, brief=support-bot, nightly=support-bot")
	r.server = r.startServer("--listen", address)
	r.addAgent()
	return r, issuer, endpoint
}

// callAfterSignIn has the official client discover the issuer, sign the account in there, and call a tool.
func callAfterSignIn(t *testing.T, issuer *testenv.Issuer, endpoint, account string, call api.Submission) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	command := exec.CommandContext(ctx, testenv.Node22(t), "testdata/clients/mcp_oauth.mjs",
		endpoint, desktopApp.ID, desktopApp.RedirectURIs[0], call.Tool, string(call.Arguments))
	command.Env, command.Stderr = []string{"PATH=" + os.Getenv("PATH")}, t.Output()
	input, err := command.StdinPipe()
	testenv.Must(t, err)
	pipe, err := command.StdoutPipe()
	testenv.Must(t, err)
	testenv.Must(t, command.Start())
	output := bufio.NewReader(pipe)
	address, err := output.ReadString('\n')
	testenv.Must(t, err)
	_, err = fmt.Fprintln(input, issuer.Authorize(t, strings.TrimSpace(address), account))
	testenv.Must(t, err)
	testenv.Must(t, input.Close())
	result, err := io.ReadAll(output)
	testenv.Must(t, err)
	testenv.Must(t, command.Wait())
	return string(result)
}

func TestARealMCPClientSignsInAndItsPersonIsVerifiedAndCannotApprove(t *testing.T) {
	t.Parallel()
	r, issuer, endpoint := withIssuer(t, false)
	answer := callAfterSignIn(t, issuer, endpoint, "u1", refund("refund_once", r.newOrder(), 500))
	id := regexp.MustCompile(`act_[0-9a-f]+`).FindString(answer)
	ann, sam := r.addReviewer("ann", "support"), r.addPerson("sam", "--role", "reviewer", "--role", "auditor")
	r.agent = r.clientOf(sam) // The agent's key does not see a person's action.
	pending := r.await(id, func(a *api.Action) bool { return a.Status == api.StatusPending })
	testenv.Equal(t, fmt.Sprintln(pending.Agent, pending.OnBehalfOf, pending.OnBehalfOfVerified), "support-bot ann@example.com true\n")

	_, err := r.clientOf(ann).Vote(t.Context(), id, api.Ballot{Vote: api.Approve, ReviewDigest: pending.ReviewDigest})
	testenv.Equal(t, api.ProblemCodeOf(err), api.ProblemSelfApproval)
	r.paid()

	page := openChromium(t).signIn(r.server.URL, sam)
	page.open(pending.ReviewURL)
	page.sees("#card-person", "Verified")
	page.sees("#card-person", "ann@example.com")
	page.sees("#card-claims", "a.lopez@corp.example")
	r.vote(r.agent, pending, api.Approve)
	r.finished(id)
	r.paid(50000)
	page.open(pending.ReviewURL + "/evidence")
	for _, text := range []string{"On behalf of (verified)", issuer.URL, desktopApp.ID} {
		page.sees("main", text)
	}
	r.twokey("audit", "verify")
}

// listTools returns the status and the body of the answer to a credential.
func listTools(t *testing.T, endpoint, credential string) string {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, endpoint, strings.NewReader(`{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}`))
	testenv.Must(t, err)
	request.Header = http.Header{
		"Authorization": {"Bearer " + credential}, "Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"},
	}
	response, err := http.DefaultClient.Do(request)
	testenv.Must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	testenv.Must(t, err)
	return response.Status + " " + string(body)
}

func TestARealIssuersTokensAreCheckedAndItsOutagesStopNoKey(t *testing.T) {
	t.Parallel()
	brief, stranger := desktopApp, desktopApp
	brief.ID, brief.TokenSeconds, stranger.ID = "brief", 1, "stranger"
	r, issuer, endpoint := withIssuer(t, true, brief, stranger, testenv.IssuerClient{ID: "nightly", Secret: "nightly-secret"})
	testenv.Contains(t, listTools(t, endpoint, r.agentKey), "200 OK", "refund_once")
	testenv.Contains(t, r.doctor(false), "FAULT mcp oauth Tokens from "+issuer.URL+" cannot be checked", "connection refused")

	issuer.Resume(t)
	good := issuer.SignIn(t, desktopApp, "u1", endpoint)
	nightly := clientcredentials.Config{
		ClientID: "nightly", ClientSecret: "nightly-secret", TokenURL: issuer.URL + "/token", EndpointParams: map[string][]string{"resource": {endpoint}},
	}
	machine, err := nightly.Token(t.Context())
	testenv.Must(t, err)
	for token, want := range map[string][]string{
		good.AccessToken:                {"200 OK", "refund_once"},
		machine.AccessToken:             {"200 OK", "refund_once"},
		good.Extra("id_token").(string): {"401", "This is an ID token"},
		issuer.SignIn(t, desktopApp, "u1", otherResource).AccessToken: {"401", "for another resource", otherResource},
		issuer.SignIn(t, desktopApp, "u1", "").AccessToken:            {"401", "must give JWT access tokens"},
		issuer.SignIn(t, stranger, "u1", endpoint).AccessToken:        {"403", "stranger", "TWOKEY_MCP_CLIENTS"},
	} {
		testenv.Contains(t, listTools(t, endpoint, token), want...)
	}
	short := issuer.SignIn(t, brief, "u1", endpoint).AccessToken
	testenv.Eventually(t, "the token expires", func() bool { return strings.Contains(listTools(t, endpoint, short), "The token expired at") })

	issuer.Halt()
	testenv.Contains(t, listTools(t, endpoint, good.AccessToken), "200 OK")
	issuer.Resume(t)
	rotated := issuer.SignIn(t, desktopApp, "u1", endpoint).AccessToken
	testenv.Contains(t, listTools(t, endpoint, rotated), "200 OK")

	r.twokey("agent", "revoke", "support-bot")
	testenv.Contains(t, listTools(t, endpoint, rotated), "403", "support-bot, which is revoked")
	testenv.Contains(t, r.doctor(false), "ok mcp oauth "+issuer.URL+" publishes its keys", "desktop-app is mapped to the agent support-bot, which is missing or revoked")
	testenv.Lacks(t, r.Output(), good.AccessToken, rotated)
}
