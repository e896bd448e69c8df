package e2e

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/client"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/testenv"
)

// clientDrivers holds the program that makes calls with each client. Go's needs none.
var clientDrivers = map[string][]string{
	"go":           nil,
	"python":       {"python3", "-B", "-S", "testdata/sdk/driver.py"},
	"python-async": {"python3", "-B", "-S", "testdata/sdk/driver.py", "async"},
	"typescript":   {"node", "testdata/sdk/driver.mjs"},
}

// driver makes one call with one of the clients.
type driver func(t *testing.T, order driverOrder, onPending func(id string)) driverAnswer

type driverOrder struct {
	URL      string `json:"url"`
	RetryFor int    `json:"retry_for"`
	Run      string `json:"run"`
	Key      string `json:"key"`
	// Method is do, raw or local. Input is the raw call, or else the arguments.
	Method   string         `json:"method"`
	Tool     string         `json:"tool"`
	Input    jsontext.Value `json:"input"`
	Function string         `json:"function"`
	// Answers has each question answered with its own text, but for "Pass".
	Answers bool `json:"answers"`
}

// driverAnswer is how a call ended, or with only Pending the news that its action waits for people.
type driverAnswer struct {
	Pending string `json:"pending"`
	Error   string `json:"error"`
	// Value is what the call returned, or its error's message.
	Value jsontext.Value   `json:"value"`
	Key   string           `json:"key"`
	Ran   []jsontext.Value `json:"ran"`
}

func startDriver(t *testing.T, command, env []string, key string) driver {
	t.Helper()
	if command == nil {
		return goDriver(key)
	}
	needProgram(t, command[0])
	if command[0] == "node" {
		needPackage(t, "twokey")
	}
	program := exec.CommandContext(t.Context(), command[0], command[1:]...)
	program.Env, program.Stderr = slices.Concat(env, []string{"TWOKEY_KEY=" + key}), t.Output()
	orders, err := program.StdinPipe()
	testenv.Must(t, err)
	output, err := program.StdoutPipe()
	testenv.Must(t, err)
	testenv.Must(t, program.Start())
	t.Cleanup(func() { _ = program.Wait() }) // The end of the test has killed it.
	answers := jsontext.NewDecoder(output)
	return func(t *testing.T, order driverOrder, onPending func(string)) driverAnswer {
		defer time.AfterFunc(testenv.Patience, func() { _ = program.Process.Kill() }).Stop()
		line, err := json.Marshal(order)
		testenv.Must(t, err)
		fmt.Fprintf(orders, "%s\n", line)
		for {
			var answer driverAnswer
			testenv.Must(t, json.UnmarshalDecode(answers, &answer))
			if answer.Pending == "" {
				return answer
			}
			onPending(answer.Pending)
		}
	}
}

var errBroke = errors.New("it broke")

func goDriver(key string) driver {
	return func(t *testing.T, order driverOrder, onPending func(string)) (answer driverAnswer) {
		ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
		defer cancel()
		twokey := client.New(order.URL, key)
		twokey.RetryFor = time.Duration(order.RetryFor) * time.Second
		twokey.WaitRetryFor = twokey.RetryFor
		options := client.Options{IdempotencyKey: order.Key, OnPending: func(action *api.Action) { onPending(action.ID) }}
		if order.Answers {
			options.OnQuestion = func(_ context.Context, _ *api.Action, question api.Note) (string, error) {
				return strings.TrimPrefix(question.Text, "Pass"), nil
			}
		}
		submission := api.Submission{Tool: order.Tool, Arguments: order.Input, Run: order.Run}
		var action *api.Action
		var err error
		switch order.Method {
		case "do":
			action, err = twokey.Do(ctx, submission, options)
		case "raw":
			answer.Value, err = twokey.ToolResult(ctx, api.Submission{ToolCall: order.Input, Run: order.Run}, options)
		default:
			action, err = twokey.DoLocal(ctx, submission, options, func(_ context.Context, action *api.Action) (any, error) {
				answer.Ran = append(answer.Ran, action.Arguments)
				return behave(order.Function)
			})
		}
		if action != nil {
			answer.Value = action.Output
		}
		if err != nil {
			answer.Error, answer.Value = kindOf(err), canon.Marshal(err.Error())
		}
		if interrupted, ok := errors.AsType[*client.InterruptedError](err); ok {
			answer.Key = interrupted.IdempotencyKey
		}
		return answer
	}
}

func behave(function string) (any, error) {
	switch function {
	case "fails":
		return nil, errBroke
	case "declines":
		return nil, fmt.Errorf("%w: %w", errBroke, client.ErrNoEffect)
	case "floods":
		return strings.Repeat("é", 1<<19), nil
	case "cuts":
		return "cut \xf0\x9f", nil
	case "nests":
		return jsontext.Value(strings.Repeat("[", 99) + strings.Repeat("]", 99)), nil
	case "garbles":
		return math.NaN(), nil
	}
	return "sent", nil
}

func kindOf(err error) string {
	switch {
	case errors.As(err, new(*client.UnsuccessfulError)):
		return "unsuccessful"
	case errors.As(err, new(*client.UnknownOutcomeError)):
		return "unknown"
	case errors.As(err, new(*client.InterruptedError)):
		return "interrupted"
	case errors.As(err, new(*client.UnreportedError)):
		return "unreported"
	case errors.Is(err, client.ErrRunByAgent), errors.Is(err, client.ErrNotRunByAgent):
		return "run_by"
	case errors.As(err, new(*api.Problem)):
		return "problem"
	case errors.Is(err, errBroke):
		return "own"
	}
	return "other"
}
