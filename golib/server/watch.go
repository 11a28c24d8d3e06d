package server

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"path/filepath"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/time/rate"
	"gopkg.in/natefinch/lumberjack.v2"

	"deltabox/golib/api"
	"deltabox/golib/log"
	"deltabox/golib/server/fleet"
	"deltabox/golib/server/templates"
)

// watch is what the operator sees of the server: the audit log and the metrics.
type watch struct {
	audit slog.Handler
	// strangers keeps those without a secret from pushing the rest out of the log. The metrics count them all.
	strangers *rate.Limiter
	complain  rate.Sometimes

	registry *prometheus.Registry
	requests *prometheus.CounterVec
	events   *prometheus.CounterVec
	seconds  *prometheus.HistogramVec
	inFlight prometheus.Gauge
}

func newWatch(dir, auditLog string) (*watch, error) {
	file := &lumberjack.Logger{Filename: cmp.Or(auditLog, filepath.Join(dir, "audit.jsonl")), MaxSize: 100, MaxBackups: 9}
	if _, err := file.Write(nil); err != nil {
		return nil, fmt.Errorf("the audit log: %w", err)
	}
	rename := func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.LevelKey || a.Value.String() == "" {
			return slog.Attr{}
		} else if a.Key == slog.MessageKey {
			a.Key = "event"
		}
		return a
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	add := promauto.With(registry)
	return &watch{
		audit: slog.NewJSONHandler(file, &slog.HandlerOptions{ReplaceAttr: rename}), registry: registry,
		strangers: rate.NewLimiter(10, 100), complain: rate.Sometimes{Interval: time.Minute},
		requests: add.NewCounterVec(
			prometheus.CounterOpts{Name: "deltabox_requests_total", Help: "Requests that have been answered."}, []string{"route", "status"}),
		events: add.NewCounterVec(
			prometheus.CounterOpts{Name: "deltabox_sandbox_events_total", Help: "Changes in the lives of sandboxes."}, []string{"event"}),
		seconds: add.NewHistogramVec(prometheus.HistogramOpts{
			Name: "deltabox_request_seconds", Help: "The time from a request to the end of its answer.",
			Buckets: prometheus.ExponentialBuckets(0.0005, 3, 12),
		}, []string{"route"}),
		inFlight: add.NewGauge(prometheus.GaugeOpts{Name: "deltabox_requests_in_flight", Help: "Requests that are being answered."}),
	}, nil
}

func (w *watch) record(event string, details ...any) {
	line := slog.NewRecord(time.Now().UTC(), slog.LevelInfo, event, 0)
	line.Add(details...)
	if err := w.audit.Handle(context.Background(), line); err != nil {
		w.complain.Do(func() { log.Failure(context.Background(), "write the audit log", err) })
	}
}

func (w *watch) event(event, sandbox string) {
	w.events.WithLabelValues(event).Inc()
	w.record(event, "sandbox", sandbox)
}

func (w *watch) begin(writer http.ResponseWriter, r *http.Request) *visit {
	w.inFlight.Inc()
	return &visit{ResponseWriter: writer, began: time.Now(), method: fmt.Sprintf("%.16s", r.Method), route: "refused"}
}

func (w *watch) end(v *visit) {
	took, status := time.Since(v.began), cmp.Or(v.status, http.StatusInternalServerError) // a panic leaves none
	w.inFlight.Dec()
	w.requests.WithLabelValues(v.route, strconv.Itoa(status)).Inc()
	w.seconds.WithLabelValues(v.route).Observe(took.Seconds())
	if !v.admitted && !w.strangers.Allow() {
		return
	}
	details := []any{"method", v.method, "route", v.route, "status", status, "bytes", v.bytes, "ms", float64(took.Microseconds()) / 1000}
	if details = append(details, "sandbox", v.sandbox); v.port != 0 {
		details = append(details, "port", v.port)
	}
	w.record("request", details...)
}

// metrics adds the gauges, which are read at each scrape.
func (w *watch) metrics(store api.Store, sandboxes *fleet.Fleet, catalog *templates.Catalog) http.Handler {
	w.registry.MustRegister(prometheus.CollectorFunc(func(to chan<- prometheus.Metric) {
		give := func(kind prometheus.ValueType, name, help string, value int64) {
			to <- prometheus.MustNewConstMetric(prometheus.NewDesc("deltabox_"+name, help, nil, nil), kind, float64(value))
		}
		running, paused := sandboxes.Count()
		stats, _ := store.Stats() // it never fails
		give(prometheus.GaugeValue, "sandboxes_running", "Sandboxes that are running.", int64(running))
		give(prometheus.GaugeValue, "sandboxes_paused", "Sandboxes that are paused.", int64(paused))
		give(prometheus.GaugeValue, "templates", "Snapshots and builds on disk.", int64(len(catalog.All())))
		give(prometheus.GaugeValue, "checkpoints", "Checkpoints that the server holds.", stats.Checkpoints)
		give(prometheus.GaugeValue, "checkpoint_memory_bytes", "The memory of checkpoints and spares.", stats.WarmBytes+stats.ColdBytes+stats.SpareBytes)
		give(prometheus.CounterValue, "evictions_total", "Checkpoints that went to disk.", stats.Evictions)
		give(prometheus.CounterValue, "spare_hits_total", "Restores that found a spare.", stats.SpareHits)
		give(prometheus.CounterValue, "spare_misses_total", "Restores that found none.", stats.SpareMisses)
	}))
	return promhttp.HandlerFor(w.registry, promhttp.HandlerOpts{})
}
