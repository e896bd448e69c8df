// Package replay sends recorded tool calls through a real deployment, with scripted reviewers.
package replay

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/demo/shop"
	"github.com/twokey/twokey/internal/canon"
)

// Recording is a shop and the calls that agents made against it.
type Recording struct {
	Shop  shop.Data
	Calls []Call
}

// Call is one recorded tool call.
type Call struct {
	Task      string         `json:"task_id"`
	ID        string         `json:"action_id"`
	Tool      string         `json:"name"`
	Arguments jsontext.Value `json:"arguments"`
}

// asOpenAI returns the call as a chat completion holds it.
func (c Call) asOpenAI() jsontext.Value {
	return canon.Marshal(struct {
		ID       string            `json:"id"`
		Type     string            `json:"type"`
		Function map[string]string `json:"function"`
	}{c.ID, "function", map[string]string{"name": c.Tool, "arguments": string(c.Arguments)}})
}

// subject returns the order or customer that the call names, if any.
func (c Call) subject() string {
	var names struct {
		Order    string `json:"order_id"`
		Customer string `json:"user_id"`
	}
	_ = json.Unmarshal(c.Arguments, &names) // Twokey judges the arguments.
	return cmp.Or(names.Order, names.Customer)
}

// Load reads db.json and actions.jsonl from a folder.
func Load(folder string) (recording Recording, err error) {
	err = readFile(filepath.Join(folder, "db.json"), func(file io.Reader) (err error) {
		recording.Shop, err = shop.Load(file)
		return err
	})
	if err != nil {
		return recording, err
	}
	err = readFile(filepath.Join(folder, "actions.jsonl"), func(file io.Reader) error {
		for decoder := jsontext.NewDecoder(file); ; {
			var call Call
			if err := json.UnmarshalDecode(decoder, &call); errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return fmt.Errorf("call %d: %w", len(recording.Calls)+1, err)
			}
			recording.Calls = append(recording.Calls, call)
		}
	})
	if err == nil && len(recording.Calls) == 0 {
		err = errors.New("actions.jsonl holds no call")
	}
	return recording, err
}

func readFile(path string, read func(io.Reader) error) error {
	file, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("the folder must hold db.json and actions.jsonl: %w", err)
	}
	if err := errors.Join(read(file), file.Close()); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}
