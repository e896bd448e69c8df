package chaos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
)

// shopDelay is how long a call takes, so that faults and other calls can fall inside it.
const shopDelay = 15 * time.Millisecond

// shop is the tool behind Twokey. Its ledger is the truth about what took effect.
type shop struct {
	// Everything comes in by the front door, but for the calls of sideDoorTool.
	front, side *door
	traps

	mu      sync.Mutex
	orders  map[string]*order
	tickets map[string]*ticket
	// reads holds the read behind each ETag. No two reads get the same one, so a call shows which it relies on.
	reads  map[string]read
	ledger []effect
	// paidKeys holds the keys in the ledger.
	paidKeys map[string]bool
}

type order struct{ card, version int }

func (o *order) cardName() string { return fmt.Sprint("card_", o.card) }

type read struct {
	version int
	at      time.Time
}

// ticket is what the shop knows of one action, and has in store for it.
type ticket struct {
	lastRead time.Time
	// firstCalls holds when each idempotency key first arrived.
	firstCalls map[string]time.Time
	// onRead runs before every read is answered, and onCall handles the next call.
	onRead func(*http.Request)
	onCall handling
	// rebuffs says how to turn a request away, or nil to serve it. It runs under the shop's lock.
	rebuffs func(method string) *rebuff
	// jobFailed is true if a call was accepted, and will never be paid.
	jobFailed bool
	// paid is true if the ledger has an effect of this ticket.
	paid bool
}

// handling answers a call. perform does what the shop would, and returns its status.
type handling func(perform func() (status int)) (status int)

func newShop(ctx context.Context) (s *shop, err error) {
	s = &shop{orders: map[string]*order{}, tickets: map[string]*ticket{}, reads: map[string]read{}, paidKeys: map[string]bool{}}
	routes := http.NewServeMux()
	routes.HandleFunc("GET /orders/{id}", s.serveOrder)
	routes.HandleFunc("POST /refunds", s.serveRefund)
	routes.HandleFunc("GET /refunds", s.serveLookUp)
	s.front, err = newDoor(ctx, routes)
	if err != nil {
		return nil, err
	}
	s.side, err = newDoor(ctx, routes)
	if err != nil {
		return nil, errors.Join(err, s.front.close(ctx))
	}
	return s, nil
}

func (s *shop) close(ctx context.Context) error {
	return errors.Join(s.front.close(ctx), s.side.close(ctx))
}

// with runs fn under the lock, on the refund's order and ticket.
func (s *shop) with(r refund, fn func(*order, *ticket)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.orders[r.Order] = cmp.Or(s.orders[r.Order], &order{})
	s.tickets[r.Ticket] = cmp.Or(s.tickets[r.Ticket], &ticket{firstCalls: map[string]time.Time{}})
	fn(s.orders[r.Order], s.tickets[r.Ticket])
}

// turnsAway answers the request if the refund's ticket says to rebuff it.
func (s *shop) turnsAway(w http.ResponseWriter, request *http.Request, r refund) bool {
	var how *rebuff
	s.with(r, func(_ *order, t *ticket) {
		if t.rebuffs != nil {
			how = t.rebuffs(request.Method)
		}
	})
	if how != nil {
		how.answer(w)
	}
	return how != nil
}

func (s *shop) serveOrder(w http.ResponseWriter, request *http.Request) {
	r := refund{Order: request.PathValue("id"), Ticket: request.FormValue("ticket")}
	if s.turnsAway(w, request, r) {
		return
	}
	var onRead func(*http.Request)
	s.with(r, func(_ *order, t *ticket) { onRead = t.onRead })
	if onRead != nil {
		onRead(request)
	}
	var card string
	s.with(r, func(o *order, t *ticket) {
		etag := fmt.Sprintf(`"%d"`, len(s.reads))
		card, t.lastRead = o.cardName(), time.Now()
		s.reads[etag] = read{o.version, t.lastRead}
		w.Header().Set("ETag", etag)
	})
	s.spring(duringRead, request)
	fmt.Fprintf(w, `{"card": %q}`, card)
}

func (s *shop) serveRefund(w http.ResponseWriter, request *http.Request) {
	e := effect{key: request.Header.Get("Idempotency-Key")}
	if err := json.UnmarshalRead(request.Body, &e.refund); err != nil {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	idempotent, ifMatch := request.FormValue("idempotent") == "true", request.Header.Get("If-Match")
	if s.turnsAway(w, request, e.refund) {
		return
	}
	handle := handling(func(perform func() int) int { return perform() })
	s.with(e.refund, func(_ *order, t *ticket) {
		t.firstCalls[e.key] = cmp.Or(t.firstCalls[e.key], time.Now())
		e.firstCall, e.read = t.firstCalls[e.key], t.lastRead
		if t.onCall != nil {
			handle, t.onCall = t.onCall, nil
		}
	})
	// Like a real one, the shop goes on when its caller has gone.
	w.WriteHeader(handle(func() int {
		s.spring(beforeEffect, request)
		time.Sleep(shopDelay)
		defer s.spring(afterEffect, request)
		return s.perform(e, idempotent, ifMatch)
	}))
}

func (s *shop) perform(e effect, idempotent bool, ifMatch string) (status int) {
	status = http.StatusOK
	s.with(e.refund, func(o *order, t *ticket) {
		if idempotent && s.paidKeys[e.key] {
			return
		}
		if ifMatch != "" {
			relied, issued := s.reads[ifMatch]
			if e.read = relied.at; !issued || relied.version != o.version {
				status = http.StatusPreconditionFailed
				return
			}
		}
		o.version++
		e.card, e.at = o.cardName(), time.Now()
		s.ledger = append(s.ledger, e)
		s.paidKeys[e.key], t.paid = true, true
	})
	return status
}

// serveLookUp says what came of the call with the given key.
func (s *shop) serveLookUp(w http.ResponseWriter, request *http.Request) {
	key, state := request.FormValue("key"), "not found"
	s.with(refund{Ticket: request.FormValue("ticket")}, func(_ *order, t *ticket) {
		if s.paidKeys[key] {
			state = "paid"
		} else if t.jobFailed {
			state = "failed"
		}
	})
	fmt.Fprintf(w, `{"state": %q}`, state)
}

func (s *shop) changeCard(r refund) {
	s.with(r, func(o *order, _ *ticket) { o.card, o.version = o.card+1, o.version+1 })
}

func (s *shop) effects() []effect {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.ledger)
}

func (s *shop) paid(r refund) (paid bool) {
	s.with(r, func(_ *order, t *ticket) { paid = t.paid })
	return paid
}

// door is a loopback address of the shop's. While it is shut, connections to it are refused.
type door struct {
	// Mutex is held by whoever has shut the door.
	sync.Mutex
	address  string
	server   *http.Server
	listener net.Listener
	// wedge is both ends of a connection, which keeps the kernel from giving the port away while the door is shut.
	wedge [2]net.Conn
}

func newDoor(ctx context.Context, handler http.Handler) (d *door, err error) {
	d = &door{server: &http.Server{Handler: handler, ReadHeaderTimeout: patience}}
	d.listener, err = new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	d.address = d.listener.Addr().String()
	d.wedge[0], err = new(net.Dialer).DialContext(ctx, "tcp", d.address)
	if err != nil {
		return nil, errors.Join(err, d.listener.Close())
	}
	d.wedge[1], err = d.listener.Accept()
	if err != nil {
		return nil, errors.Join(err, d.listener.Close(), d.wedge[0].Close())
	}
	d.serve(d.listener)
	return d, nil
}

func (d *door) url() string { return "http://" + d.address }

func (d *door) serve(listener net.Listener) {
	d.listener = listener
	d.server.SetKeepAlivesEnabled(true)
	go func() { _ = d.server.Serve(listener) }() // It ends with an error when the door is shut.
}

// shut lets the requests that are under way finish.
func (d *door) shut() error {
	d.server.SetKeepAlivesEnabled(false)
	return d.listener.Close()
}

func (d *door) reopen(ctx context.Context) error {
	return insist(ctx, func(ctx context.Context) error {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", d.address)
		if err == nil {
			d.serve(listener)
		}
		return err
	})
}

// close waits for the requests that are under way, since they write to the record.
func (d *door) close(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	return errors.Join(d.server.Shutdown(ctx), d.wedge[0].Close(), d.wedge[1].Close())
}

// moment is a point in the shop's handling of a request.
type moment int

const (
	duringRead moment = iota
	beforeEffect
	afterEffect
	moments
)

// traps hold a request at a chosen moment, so that a fault can strike just then.
type traps struct {
	mu  sync.Mutex
	set []*trap
}

type trap struct {
	at moment
	// process is the one whose request to hold, or empty for any.
	process string
	// caught gets the name of the process that made the request.
	caught   chan string
	released chan struct{}
	release  func()
}

// trap holds the next such request until release is called, which it must be.
func (ts *traps) trap(at moment, process string) *trap {
	t := &trap{at: at, process: process, caught: make(chan string, 1), released: make(chan struct{})}
	t.release = sync.OnceFunc(func() {
		ts.take(func(other *trap) bool { return other == t })
		close(t.released)
	})
	ts.mu.Lock()
	defer ts.mu.Unlock()
	ts.set = append(ts.set, t)
	return t
}

func (ts *traps) take(wanted func(*trap) bool) *trap {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	i := slices.IndexFunc(ts.set, wanted)
	if i < 0 {
		return nil
	}
	t := ts.set[i]
	ts.set = slices.Delete(ts.set, i, i+1)
	return t
}

func (ts *traps) spring(at moment, request *http.Request) {
	process := request.Header.Get("X-Process")
	if t := ts.take(func(t *trap) bool { return t.at == at && (t.process == "" || t.process == process) }); t != nil {
		t.caught <- process
		<-t.released
	}
}

// await returns the process that was caught, or nothing if none came in time.
func (t *trap) await(ctx context.Context, patience time.Duration) (process string) {
	select {
	case process = <-t.caught:
	case <-time.After(patience):
	case <-ctx.Done():
	}
	return process
}

// pause waits, and reports false if ctx ended first.
func pause(ctx context.Context, length time.Duration) bool {
	select {
	case <-time.After(length):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
