// Package daemon runs the probes on a schedule, and tells Prometheus, systemd and local users.
package daemon

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	dto "github.com/prometheus/client_model/go"

	"gpuhealthd/internal/engine"
	"gpuhealthd/internal/health"
	"gpuhealthd/internal/history"
	"gpuhealthd/internal/plan"
	"gpuhealthd/internal/report"
	"gpuhealthd/internal/text"
)

// Daemon is `gpuhealthd serve`.
type Daemon struct {
	Version string
	Log     *slog.Logger
	// Load reads the settings, at the start and after each signal on Reload.
	Load   func() (*plan.Plan, error)
	Reload <-chan os.Signal

	engine    *engine.Engine
	announcer announcer
	started   time.Time
	aliveTill atomic.Int64 // since started

	mu       sync.Mutex
	schedule schedule
	current  *snapshot
}

// snapshot is the report as clients get it. Each form is made once, when it is first asked for.
type snapshot struct {
	report  *health.Report
	until   time.Time
	json    func() ([]byte, error)
	metrics func() ([]*dto.MetricFamily, error)
}

func (d *Daemon) snapshot() *snapshot {
	d.mu.Lock()
	defer d.mu.Unlock()
	if now := time.Now(); d.current == nil || !now.Before(d.current.until) {
		r := d.schedule.report(now)
		d.current = &snapshot{
			report: r, until: d.schedule.freshUntil(now),
			json:    sync.OnceValues(func() ([]byte, error) { return json.Marshal(r) }),
			metrics: sync.OnceValues(func() ([]*dto.MetricFamily, error) { return report.Gather(r) }),
		}
	}
	return d.current
}

// update changes the schedule, and tells the log and systemd what that changed.
func (d *Daemon) update(change func(*schedule)) {
	d.mu.Lock()
	change(&d.schedule)
	d.current = nil
	d.mu.Unlock()
	d.announcer.announce(d.snapshot().report)
}

// Run serves until ctx ends. An error means that it could not start, or lost a listener.
func (d *Daemon) Run(ctx context.Context, p *plan.Plan) error {
	d.started, d.announcer.log = time.Now(), d.Log
	d.schedule.latest = health.Report{Version: d.Version, Time: d.started, GPUs: []health.GPU{}, Ports: []health.Port{}}
	d.schedule.setPlan(p, d.started)
	d.alive(p.Config.Deadline())

	failed := make(chan error, 1)
	socket, err := d.serveSocket(string(p.Config.Socket))
	if err != nil {
		return err
	}
	defer socket.Close()
	server, err := d.serveHTTP(p.Config, failed)
	if err != nil {
		return err
	}
	defer server.Close()

	d.startEngine(p)
	d.Log.Info("started", "version", d.Version, "socket", string(p.Config.Socket))
	d.update(func(*schedule) {})
	notify(systemd.SdNotifyReady)
	err = d.loop(ctx, failed)
	notify(systemd.SdNotifyStopping)
	d.Log.Info("stopped")
	return err
}

func (d *Daemon) startEngine(p *plan.Plan) {
	path := filepath.Join(filepath.Dir(string(p.Config.Socket)), "state.json")
	past, err := history.Load(path, p.Host.BootID())
	if err != nil {
		d.Log.Warn("starting without the earlier state, which is kept as state.json.unread", "file", path, "error", text.Clean(err.Error(), 300))
	}
	d.engine = engine.New(d.Version, past)
	saved := true
	d.engine.AfterRound = func(past *history.History) {
		err := past.Save(path)
		if err != nil && saved {
			d.Log.Warn("cannot save the state, so a restart will forget this boot's ports and Xids", "error", err)
		}
		saved = err == nil
	}
}

// alive promises that the loop will come round again within that time.
func (d *Daemon) alive(within time.Duration) {
	const slack = 30 * time.Second
	d.aliveTill.Store(int64(time.Since(d.started) + within + slack))
}

func (d *Daemon) isAlive() bool { return time.Since(d.started) < time.Duration(d.aliveTill.Load()) }

// loop feeds the watchdog for as long as rounds start and end on time, whatever they find.
func (d *Daemon) loop(ctx context.Context, failed <-chan error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var watchdog <-chan time.Time
	if limit, _ := systemd.SdWatchdogEnabled(false); limit > 0 {
		watchdog = time.Tick(limit / 3)
	}
	var round chan *health.Report // nil between rounds
	var roundPlan *plan.Plan
	for {
		var due <-chan time.Time
		if round == nil {
			wait := time.Until(d.schedule.next())
			d.alive(wait)
			due = time.After(wait)
		}
		select {
		case <-due:
			round, roundPlan = make(chan *health.Report, 1), d.schedule.plan
			d.alive(roundPlan.Config.Deadline())
			go func(round chan<- *health.Report, p *plan.Plan, names []string) { round <- d.engine.Run(ctx, p, names) }(round, roundPlan, d.schedule.due(time.Now()))
		case r := <-round:
			round = nil
			if ctx.Err() == nil {
				d.update(func(s *schedule) {
					if s.record(r, time.Now()); s.plan != roundPlan { // reloaded meanwhile
						s.makeAllDue(time.Now())
					}
				})
			}
		case <-watchdog:
			if d.isAlive() {
				notify(systemd.SdNotifyWatchdog)
			}
		case <-d.Reload:
			d.reload()
		case err := <-failed:
			cancel()
			awaitRound(round)
			return err
		case <-ctx.Done():
			awaitRound(round)
			return nil
		}
	}
}

// awaitRound gives a cancelled round the time to end its workers.
func awaitRound(round <-chan *health.Report) {
	if round != nil {
		select {
		case <-round:
		case <-time.After(5 * time.Second):
		}
	}
}

// reload keeps the running settings if the new ones are bad.
func (d *Daemon) reload() {
	notify(systemd.SdNotifyReloading + "\n" + systemd.SdNotifyMonotonicUsec())
	defer notify(systemd.SdNotifyReady)
	p, err := d.Load()
	if old := d.schedule.plan.Config; err == nil &&
		(p.Config.Socket != old.Socket || p.Config.ListenAddress != old.ListenAddress || p.Config.WebConfigFile != old.WebConfigFile) {
		err = errors.New("socket, web_listen_address and web_config_file change only with a restart")
	}
	if err != nil {
		d.Log.Error("reload failed; the old configuration stays", "error", err)
		d.announcer.note = fmt.Sprintf("reload failed (%s)", text.Clean(err.Error(), 200))
		d.update(func(*schedule) {})
		return
	}
	d.Log.Info("configuration reloaded")
	d.announcer.note = ""
	d.engine.Forget()
	d.update(func(s *schedule) { s.setPlan(p, time.Now()) })
}
