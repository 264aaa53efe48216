package daemon

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"gpuhealthd/internal/health"
	"gpuhealthd/internal/plan"
	"gpuhealthd/internal/probes"
)

const (
	confirmAfter = time.Second     // between a failure and its second try
	startingPoll = 5 * time.Second // while the node boots
)

// schedule decides which probes are due and which results count. It has no clock and does no I/O.
type schedule struct {
	plan    *plan.Plan
	entries map[string]*entry
	latest  health.Report // for the devices, the version and the time
}

// entry is a probe's standing.
type entry struct {
	due      time.Time
	reported time.Time // or when it was first selected
	run      health.Run
	results  []health.Result // nil until the first
	suspect  bool            // it has found a new failure once
	basis    string          // the devices that the results are about
}

// setPlan keeps the results of probes that stay selected, and makes all of them due.
func (s *schedule) setPlan(p *plan.Plan, now time.Time) {
	old := s.entries
	s.plan, s.entries = p, map[string]*entry{}
	for _, name := range p.Probes {
		s.entries[name] = cmp.Or(old[name], &entry{})
		s.entries[name].reported = now // the intervals may have shrunk
	}
	s.makeAllDue(now)
}

func (s *schedule) makeAllDue(now time.Time) {
	for _, e := range s.entries {
		e.due = now
	}
}

func (s *schedule) interval(probe string) time.Duration {
	return cmp.Or(time.Duration(s.plan.Config.Interval), probes.Table[probe].Interval)
}

func (s *schedule) next() time.Time {
	var first time.Time
	for _, e := range s.entries {
		if first.IsZero() || e.due.Before(first) {
			first = e.due
		}
	}
	return first
}

// due returns the probes of a round that starts now. Probes of one interval share their workers and go
// together; the readings, which every round takes anyway, always go; one that is nearly due joins in.
func (s *schedule) due(now time.Time) []string {
	going := map[time.Duration]bool{probes.Reading: true}
	for name, e := range s.entries {
		if e.due.Sub(now) <= min(s.interval(name), probes.Reading)/3 {
			going[probes.Table[name].Interval] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(s.plan.Probes), func(name string) bool { return !going[probes.Table[name].Interval] })
}

// record takes a round's report. A new failure counts only once a second try has found one too.
func (s *schedule) record(report *health.Report, now time.Time) {
	wasReady := s.report(now).Verdict == health.Healthy
	byProbe := map[string][]health.Result{}
	for _, result := range report.Results {
		byProbe[result.Probe] = append(byProbe[result.Probe], result)
	}
	// When devices come or go, the slower probes must see them before the node can be ready.
	outdated := false
	for name, e := range s.entries {
		if byProbe[name] == nil && e.basis != basis(name, report) {
			e.due, outdated = now, true
		}
	}
	jitter := 1 - rand.Float64()/30 // never later than the interval
	for _, run := range report.Probes {
		e, results := s.entries[run.Probe], byProbe[run.Probe]
		switch {
		case e == nil: // a reload has dropped it
		case !e.suspect && slices.ContainsFunc(results, func(r health.Result) bool { return s.isNews(e, r) }):
			e.suspect, e.due = true, now.Add(min(confirmAfter, s.interval(run.Probe)))
			if !wasReady && !slices.ContainsFunc(e.results, s.blocks) {
				e.results = nil // the second try keeps a node ready, and must not make one so
			}
		case outdated && !e.suspect:
		default:
			*e = entry{reported: now, run: run, results: results, basis: basis(run.Probe, report)}
			e.due = now.Add(time.Duration(jitter * float64(s.interval(run.Probe))))
		}
	}
	s.latest = *report
	s.latest.Results = nil
	s.hurry(now)
}

func (s *schedule) blocks(r health.Result) bool {
	return r.Status == health.Fail || r.Status == health.Unknown || r.Status == health.Warn && s.plan.Config.Strict
}

func (s *schedule) isNews(e *entry, r health.Result) bool {
	return s.blocks(r) && !slices.ContainsFunc(e.results, func(old health.Result) bool { return old.Target == r.Target && old.Status == r.Status })
}

// hurry brings forward the probes that could end an outage.
func (s *schedule) hurry(now time.Time) {
	within := func(name string, d time.Duration) {
		if e := s.entries[name]; e != nil && e.due.After(now.Add(d)) {
			e.due = now.Add(d)
		}
	}
	for name, e := range s.entries {
		for _, r := range e.results {
			switch {
			case r.Code == health.NodeStarting:
				within(name, startingPoll)
			case r.Code == health.XidFatal:
				within(health.CUDAContext, probes.Exchange)
			case s.blocks(r):
				within(name, probes.Exchange)
			}
		}
	}
}

// basis sums up the devices that a probe slower than the readings works on.
func basis(probe string, report *health.Report) string {
	switch probes.Table[probe].Interval {
	case probes.Context:
		return fmt.Sprint(report.GPUs)
	case probes.Exchange:
		return fmt.Sprint(report.Ports)
	}
	return ""
}

// freshUntil is when the first probe goes stale that is not stale yet.
func (s *schedule) freshUntil(now time.Time) time.Time {
	first := now.Add(time.Hour)
	for name, e := range s.entries {
		if limit := s.staleAt(name, e); limit.After(now) && limit.Before(first) {
			first = limit
		}
	}
	return first
}

func (s *schedule) staleAt(name string, e *entry) time.Time {
	return e.reported.Add(3*s.interval(name) + s.plan.Config.Deadline())
}

// report puts the results that count together. It is healthy only if all of them are fresh.
func (s *schedule) report(now time.Time) *health.Report {
	report := s.latest
	report.Schema, report.Probes, report.Results = health.Schema, []health.Run{}, []health.Result{}
	for _, name := range s.plan.Probes {
		e := s.entries[name]
		results := e.results
		unknown := health.Result{Probe: name, Target: health.Node, Finding: health.Finding{Status: health.Unknown}, Evidence: health.Evidence{}}
		switch {
		case !now.Before(s.staleAt(name, e)):
			unknown.Code, unknown.Summary = health.ProbeStale, "the probe has not reported for three intervals and the deadline"
			unknown.Remedy = "Read the daemon's log, and restart it."
			results = append(slices.DeleteFunc(slices.Clone(results), func(r health.Result) bool { return r.Target == health.Node }), unknown)
		case results == nil:
			unknown.Code, unknown.Summary, unknown.Remedy = health.ProbePending, "the first run has not finished", "Wait, as with gpuhealthd status --wait 2m."
			results = []health.Result{unknown}
		}
		report.Results = append(report.Results, results...)
		if e.results != nil {
			report.Probes = append(report.Probes, e.run)
		}
	}
	report.Verdict = health.Decide(report.Results, s.plan.Config.Strict)
	return &report
}
