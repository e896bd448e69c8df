package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/client"
)

func ExampleClient_Do() {
	twokey := client.New(os.Getenv("TWOKEY_URL"), os.Getenv("TWOKEY_KEY"))
	refund := api.Submission{Tool: "refund_order", Arguments: []byte(`{"order_id": "#1042", "amount": 250}`)}

	action, err := twokey.Do(context.Background(), refund, client.Options{
		IdempotencyKey: "ticket-17-refund",
		OnPending:      func(action *api.Action) { fmt.Println("Waiting for review:", action.ReviewURL) },
	})
	if _, unknown := errors.AsType[*client.UnknownOutcomeError](err); unknown {
		fmt.Println("It may have been paid. A person must check:", action.ReviewURL)
	} else if _, unsuccessful := errors.AsType[*client.UnsuccessfulError](err); unsuccessful {
		fmt.Println("Not paid:", action.Message)
	} else if err != nil {
		log.Fatal(err) // Running this again is safe, since the key is the same.
	} else {
		fmt.Println("Paid:", action.Output)
	}
}

func ExampleClient_ToolResult() {
	twokey := client.New(os.Getenv("TWOKEY_URL"), os.Getenv("TWOKEY_KEY"))
	emitted := []byte(`{"type": "tool_use", "id": "toolu_1", "name": "get_order", "input": {"order_id": "#1042"}}`)

	result, err := twokey.ToolResult(context.Background(), api.Submission{ToolCall: emitted, Run: "ticket-17"}, client.Options{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("Append to the conversation:", result)
}
