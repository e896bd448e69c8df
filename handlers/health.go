package handlers

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/twokey/twokey/internal/queue"
	"github.com/twokey/twokey/models"
)

const healthTimeout = 2 * time.Second

// Health answers probes, for servers and workers alike.
type Health struct {
	Database, Queue func(context.Context) error
	// Workspaces is their folder, which only a process with a worker has.
	Workspaces string
}

type readiness struct {
	Status   string `json:"status"`
	Database string `json:"database"`
	Queue    string `json:"queue"`
	// Faults holds only fixed texts, since a probe needs no credential and an error can name a host.
	Faults []string `json:"faults,omitempty"`
}

// Live answers as long as the process does.
func (Health) Live(w http.ResponseWriter, _ *http.Request) {
	writeHealth(w, http.StatusOK, map[string]string{"status": "ok"})
}

// Ready fails without a database that takes writes. It only reports on the rest, since requests are accepted without them.
func (h Health) Ready(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), healthTimeout)
	defer cancel()
	awaitDatabase, awaitQueue, awaitDisk := probe(ctx, h.Database), probe(ctx, h.Queue), probe(ctx, h.checkWorkspaces)
	ready, status := readiness{Status: "ok", Database: "ok", Queue: "ok"}, http.StatusOK
	if err := <-awaitDatabase; err != nil {
		ready.Status, ready.Database, status = "unavailable", "unavailable", http.StatusServiceUnavailable
		ready.Faults = append(ready.Faults, faultText[models.StorageFault](err, "the database cannot be used"))
	}
	if err := <-awaitQueue; err != nil {
		ready.Queue = "unavailable"
		ready.Faults = append(ready.Faults, faultText[queue.Fault](err, "Redis cannot be used"))
	}
	if err := <-awaitDisk; errors.Is(err, errWorkspacesFull) {
		ready.Faults = append(ready.Faults, err.Error())
	}
	writeHealth(w, status, ready)
}

var errWorkspacesFull = errors.New("the workspaces' disk is full")

func (h Health) checkWorkspaces(context.Context) error {
	if models.DiskIsFull(h.Workspaces) {
		return errWorkspacesFull
	}
	return nil
}

func faultText[Fault error](err error, otherwise string) string {
	if fault, ok := errors.AsType[Fault](err); ok {
		return fault.Error()
	}
	return otherwise
}

// probe answers by the time that ctx ends, even if ping does not.
func probe(ctx context.Context, ping func(context.Context) error) <-chan error {
	result := make(chan error, 2)
	context.AfterFunc(ctx, func() { result <- ctx.Err() })
	go func() { result <- ping(ctx) }()
	return result
}

func writeHealth(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.MarshalWrite(w, body) // A prober that has gone needs no answer.
}
