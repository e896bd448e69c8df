// Command dbos is the benchmark's two-person refund as a DBOS workflow, behind the requests that Twokey's client sends.
// It has no authentication, policy or audit proof. It is a module of its own, so that the product does not depend on DBOS.
package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/dbos-inc/dbos-transact-golang/dbos"
)

const (
	approvalsNeeded = 2
	parkedEvent     = "parked"
	voteTopic       = "vote"
	patience        = 30 * time.Second
)

var (
	shopURL    = os.Getenv("SHOP_URL")
	shopClient = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 64}}
)

// refund reads the order, waits for two votes, checks that the order is unchanged, and pays.
func refund(ctx dbos.Context, order string) (string, error) {
	readOrder := callShop(http.MethodGet, "/orders/"+order)
	reviewed, err := dbos.RunAsStep(ctx, readOrder)
	if err != nil {
		return "", err
	}
	if err := dbos.SetEvent(ctx, parkedEvent, reviewed); err != nil {
		return "", err
	}
	for range approvalsNeeded {
		if _, err := dbos.Recv[string](ctx, voteTopic, time.Hour); err != nil {
			return "", err
		}
	}
	current, err := dbos.RunAsStep(ctx, readOrder)
	if err != nil {
		return "", err
	}
	if current != reviewed {
		return "", errors.New("the order changed")
	}
	return dbos.RunAsStep(ctx, callShop(http.MethodPost, "/orders/"+order+"/refunds"))
}

func callShop(method, path string) dbos.Step[string] {
	return func(ctx context.Context) (string, error) {
		request, err := http.NewRequestWithContext(ctx, method, shopURL+path, nil)
		if err != nil {
			return "", err
		}
		response, err := shopClient.Do(request)
		if err != nil {
			return "", err
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		return string(body), err
	}
}

// action is as much of Twokey's answer as the benchmark reads.
type action struct {
	ID     string `json:"id"`
	Status string `json:"status"`
	Done   bool   `json:"done"`
}

type server struct {
	dbos dbos.Context
	// running holds each workflow's handle by its id. Waiting on one is DBOS's quickest way to a result.
	running sync.Map
}

// submit answers once the workflow waits for its votes.
func (s *server) submit(r *http.Request) (action, error) {
	var submission struct {
		Arguments struct {
			Order string `json:"order_id"`
		} `json:"arguments"`
	}
	if err := json.NewDecoder(r.Body).Decode(&submission); err != nil {
		return action{}, err
	}
	id := rand.Text()
	handle, err := dbos.RunWorkflow(s.dbos, refund, submission.Arguments.Order, dbos.WithWorkflowID(id))
	if err != nil {
		return action{}, err
	}
	s.running.Store(id, handle)
	_, err = dbos.GetEvent[string](s.dbos, id, parkedEvent, patience)
	return action{ID: id, Status: "pending"}, err
}

func (s *server) vote(r *http.Request) (action, error) {
	id := r.PathValue("id")
	return action{ID: id, Status: "pending"}, dbos.Send(s.dbos, id, r.Header.Get("Authorization"), voteTopic)
}

func (s *server) wait(r *http.Request) (action, error) {
	id := r.PathValue("id")
	stored, _ := s.running.LoadAndDelete(id)
	handle, found := stored.(dbos.WorkflowHandle[string])
	if !found {
		return action{}, fmt.Errorf("no workflow has the id %q", id)
	}
	_, err := handle.GetResult()
	return action{ID: id, Status: "succeeded", Done: true}, err
}

func answer(handle func(*http.Request) (action, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		result, err := handle(r)
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(result) // The client reports an answer that it did not get.
	}
}

func run(address, databaseURL string) error {
	ctx, err := dbos.NewContext(context.Background(), dbos.Config{DatabaseURL: databaseURL, AppName: "refunds", Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return err
	}
	dbos.RegisterWorkflow(ctx, refund)
	if err := dbos.Launch(ctx); err != nil {
		return err
	}
	s, routes := &server{dbos: ctx}, http.NewServeMux()
	routes.Handle("POST /v1/actions", answer(s.submit))
	routes.Handle("POST /v1/actions/{id}/votes", answer(s.vote))
	routes.Handle("GET /v1/actions/{id}", answer(s.wait))
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return err
	}
	fmt.Println("listening at", address)
	return http.Serve(listener, routes)
}

func main() {
	address := flag.String("listen", "127.0.0.1:8081", "the `address` to serve on")
	flag.Parse()
	log.Fatal(run(*address, os.Getenv("DATABASE_URL")))
}
