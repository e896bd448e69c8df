package executor_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/twokey/twokey/executor"
	"github.com/twokey/twokey/internal/egress"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/policy/calls"
)

// token holds every kind of character that some encoder escapes.
const token = `hunter2+/ &<"\%é😀=`

var secrets = map[string]string{"TOKEN": token}

func authorized(url string) calls.Call {
	call := post(url)
	call.HTTP.Headers = map[string]calls.Text{"Authorization": {{Literal: "Bearer "}, {Secret: "TOKEN"}}}
	return call
}

func TestOnlySecretPartsAreResolved(t *testing.T) {
	t.Parallel()
	received := make(chan []string, 1)
	s := serve(t, func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		query := r.URL.Query()
		received <- []string{r.Header.Get("Authorization"), query.Get("key"), query.Get("note"), r.Header.Get("Note"), string(body)}
	})
	call := authorized("")
	call.HTTP.URL = calls.Text{{Secret: "SHOP"}, {Literal: "/?note=${TOKEN}&key="}, {Secret: "TOKEN"}}
	call.HTTP.Headers["Note"], call.HTTP.Body = calls.Text{{Literal: "${TOKEN}"}}, []byte(`"${TOKEN}"`)
	result := newExecutor(t, map[string]string{"SHOP": s.URL, "TOKEN": token}).Run(t.Context(), call, "key")
	testenv.Equal(t, result.Outcome, executor.Succeeded)
	testenv.Equal(t, <-received, []string{"Bearer " + token, token, "${TOKEN}", "${TOKEN}", `"${TOKEN}"`})
}

func TestUnusableSecretSendsNothingAndStaysSecret(t *testing.T) {
	t.Parallel()
	s := serve(t, answer(http.StatusOK, "{}"))
	host := s.Listener.Addr().String()
	call := authorized("")
	call.HTTP.URL = calls.Text{{Secret: "SHOP"}}
	for _, c := range []struct {
		secrets map[string]string
		reason  string
	}{
		{map[string]string{"TOKEN": token}, "lacks SHOP"},
		{map[string]string{"SHOP": s.URL}, "lacks TOKEN"},
		{map[string]string{"SHOP": s.URL, "TOKEN": ""}, "lacks TOKEN"},
		{map[string]string{"SHOP": s.URL, "TOKEN": "hunter2\n"}, "Authorization header holds a line break"},
		{map[string]string{"SHOP": s.URL, "TOKEN": "hunter2\x1b"}, "control character"},
		{map[string]string{"SHOP": s.URL + "/hunter2%zz", "TOKEN": token}, "not a valid http or https URL"},
		{map[string]string{"SHOP": "hunter2://" + host, "TOKEN": token}, "not a valid http or https URL"},
		{map[string]string{"SHOP": "http://shop:hunter2@" + host, "TOKEN": token}, "belongs in a header"},
		{map[string]string{"SHOP": refusing(t) + "/hunter2", "TOKEN": token}, "refused"},
	} {
		e := newExecutor(t, c.secrets)
		result := e.Run(t.Context(), call, "key")
		testenv.Equal(t, result.Outcome, executor.NotSent)
		_, err := e.Read(t.Context(), call.HTTP)
		for _, text := range []string{result.Cause, fmt.Sprint(err)} {
			testenv.Contains(t, text, c.reason)
			testenv.Lacks(t, text, "hunter2", "127.0.0.1")
		}
	}
	testenv.Equal(t, s.seen.Load(), 0)
}

func TestEchoedSecretIsRedactedHoweverItIsSpelled(t *testing.T) {
	t.Parallel()
	inJSON, err := json.Marshal(token)
	testenv.Must(t, err)
	e := newExecutor(t, secrets)
	for _, echo := range []string{
		token, url.QueryEscape(token), url.PathEscape(token), strings.ToLower(url.QueryEscape(token)), string(inJSON[1 : len(inJSON)-1]),
		`hunter2\u002B\/ \u0026\u003C\u0022\\%\u00e9\ud83d\ude00=`,
	} {
		s := serve(t, answer(http.StatusUnauthorized, "hunter "+echo+echo+" is wrong, hunter"))
		testenv.Equal(t, string(e.Run(t.Context(), authorized(s.URL), "key").Output), "hunter ${TOKEN}${TOKEN} is wrong, hunter")
	}
}

func TestEscapedSecretDoesNotReappearInACanonicalTarget(t *testing.T) {
	t.Parallel()
	s := serve(t, answer(http.StatusOK, `{"key":"hunter2\u002Bkey"}`))
	document, err := newExecutor(t, map[string]string{"TOKEN": "hunter2+key"}).Read(t.Context(), authorized(s.URL).HTTP)
	testenv.Must(t, err)
	testenv.Equal(t, string(document.Body), `{"key":"${TOKEN}"}`)
}

func TestSecretCutByTheCapLeavesNoPiece(t *testing.T) {
	t.Parallel()
	e, echo := newExecutor(t, secrets), url.QueryEscape(token)
	for _, kept := range []int{1, len("hunter2"), len("hunter2%2"), len(echo) - 1} {
		s := serve(t, answer(http.StatusOK, strings.Repeat(".", egress.MaxAnswer-kept)+echo))
		output := e.Run(t.Context(), authorized(s.URL), "key").Output
		testenv.Equal(t, string(output[egress.MaxAnswer-kept-1:]), ".")
	}
}

func TestLongerSecretIsRedactedFirstAndAShortOneIsSpared(t *testing.T) {
	t.Parallel()
	call := authorized(serve(t, answer(http.StatusOK, "hunter2-admin hunter2 v1")).URL)
	call.HTTP.Headers["Admin"] = calls.Text{{Secret: "WIDER"}, {Secret: "VERSION"}}
	e := newExecutor(t, map[string]string{"TOKEN": "hunter2", "WIDER": "hunter2-admin", "VERSION": "v1"})
	testenv.Equal(t, string(e.Run(t.Context(), call, "key").Output), "${WIDER} ${TOKEN} v1")
}

func TestGarbledAnswerDoesNotPutASecretInTheCause(t *testing.T) {
	t.Parallel()
	s := serve(t, func(w http.ResponseWriter, r *http.Request) {
		conn, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		fmt.Fprintf(conn, "%s\r\n\r\n", r.Header.Get("Authorization"))
		_ = conn.Close()
	})
	testenv.Equal(t, newExecutor(t, secrets).Run(t.Context(), authorized(s.URL), "key"),
		executor.Result{Outcome: executor.Uncertain, Cause: "the connection broke before an answer came", Lingering: true})
}
