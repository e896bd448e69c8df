// Package metrics shows a deployment's vitals to Prometheus.
package metrics

import (
	"context"
	"log/slog"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/twokey/twokey/approvals/reports"
)

const (
	// readTimeout leaves time to report a database that hangs within Prometheus's usual 10 seconds.
	readTimeout = 5 * time.Second
	pingTimeout = 2 * time.Second
	// restFactor keeps a reading for this many times as long as it took, so that scrapes cannot keep the database busy.
	restFactor = 20
	maxRest    = 30 * time.Second
)

func gauge(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("twokey_"+name, help, labels, nil)
}

var (
	databaseUp     = gauge("database_up", "1 if the database could be read. At 0, the gauges that come from it are left out.")
	queueUp        = gauge("queue_up", "1 if this process reaches Redis, or needs none.")
	actions        = gauge("actions", "Actions by their present status, and by tool.", "status", "tool")
	unknown        = gauge("unknown_outcomes", "Actions of which it is not known whether they took effect.")
	oldestPending  = gauge("oldest_pending_seconds", "How long the oldest pending action has waited for people.")
	decisions      = gauge("recent_decisions", "Actions that people approved or rejected in the last 24 hours.")
	timeToDecision = gauge("time_to_decision_seconds", "How long people took over the decisions of the last 24 hours.", "percentile")
	queueLag       = gauge("queue_lag_seconds", "The longest that an action has been waiting for a worker.")
	sealLag        = gauge("seal_lag_seconds", "The age of the oldest audit event that no checkpoint covers.")
	workers        = gauge("workers", "Workers that are running.")
)

// Handler serves the deployment's gauges, and those of this process.
func Handler(read func(context.Context) (reports.Vitals, error), pingQueue func(context.Context) error, log *slog.Logger) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(&collector{read: read, pingQueue: pingQueue, log: log},
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}

type collector struct {
	read      func(context.Context) (reports.Vitals, error)
	pingQueue func(context.Context) error
	log       *slog.Logger

	mu         sync.Mutex
	last       reports.Vitals
	failed     bool
	freshUntil time.Time
}

// Describe names nothing, since which gauges there are depends on the database.
func (*collector) Describe(chan<- *prometheus.Desc) {}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	set := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	ctx, cancel := context.WithTimeout(context.Background(), pingTimeout)
	defer cancel()
	set(queueUp, oneIf(c.pingQueue(ctx) == nil))
	v, ok := c.vitals()
	set(databaseUp, oneIf(ok))
	if !ok {
		return // A zero would say that all is well.
	}
	for _, count := range v.Census {
		set(actions, float64(count.Actions), string(count.Status), count.Tool)
	}
	set(unknown, float64(v.Unknown))
	set(oldestPending, v.OldestPending.Seconds())
	set(queueLag, v.QueueLag.Seconds())
	set(sealLag, v.SealLag.Seconds())
	set(workers, float64(v.Workers))
	set(decisions, float64(len(v.Decisions)))
	for _, percentile := range []int{50, 90, 100} {
		if len(v.Decisions) > 0 {
			set(timeToDecision, reports.Durations(v.Decisions).Percentile(percentile).Seconds(), strconv.Itoa(percentile))
		}
	}
}

// vitals reads for one scrape at a time, and those that waited share the result.
func (c *collector) vitals() (_ reports.Vitals, ok bool) {
	asked := time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	if asked.Before(c.freshUntil) {
		return c.last, !c.failed
	}
	ctx, cancel := context.WithTimeout(context.Background(), readTimeout)
	defer cancel()
	vitals, err := c.read(ctx)
	if err != nil && !c.failed {
		c.log.Error("cannot read the metrics from the database", "error", err)
	}
	c.last, c.failed, c.freshUntil = vitals, err != nil, time.Now()
	if err == nil {
		c.freshUntil = c.freshUntil.Add(min(restFactor*time.Since(asked), maxRest))
	}
	return c.last, !c.failed
}

func oneIf(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}
