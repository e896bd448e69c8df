package handlers

import (
	"context"
	"fmt"
	"net/http"
	"time"
)

const healthTimeout = 2 * time.Second

// Health answers probes, for servers and workers alike.
type Health struct {
	Database, Queue func(context.Context) error
}

// Live answers as long as the process does.
func (Health) Live(w http.ResponseWriter, _ *http.Request) {
	writeHealth(w, http.StatusOK, `{"status":"ok"}`)
}

// Ready fails without the database. It only reports on the queue, since requests are accepted without one.
func (h Health) Ready(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), healthTimeout)
	defer cancel()
	awaitDatabase, awaitQueue := probe(ctx, h.Database), probe(ctx, h.Queue)
	database, status := <-awaitDatabase, http.StatusOK
	if database != "ok" {
		status = http.StatusServiceUnavailable
	}
	writeHealth(w, status, fmt.Sprintf(`{"status":%q,"database":%[1]q,"queue":%q}`, database, <-awaitQueue))
}

// probe answers by the time that ctx ends, even if ping does not.
func probe(ctx context.Context, ping func(context.Context) error) <-chan string {
	state := make(chan string, 2)
	context.AfterFunc(ctx, func() { state <- "unavailable" })
	go func() {
		if ping(ctx) != nil {
			state <- "unavailable"
			return
		}
		state <- "ok"
	}()
	return state
}

func writeHealth(w http.ResponseWriter, status int, body string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	fmt.Fprintln(w, body)
}
