package daemon

import (
	"slices"
	"strings"
	"testing"
	"time"

	"gpuhealthd/internal/config"
	"gpuhealthd/internal/health"
	"gpuhealthd/internal/plan"
)

// clockwork runs a schedule in made-up time, on a node whose probes give the statuses in findings.
type clockwork struct {
	schedule
	start, now time.Time
	findings   map[string]health.Finding
	gpus       []health.GPU
	runs       map[string][]time.Duration
}

func newClockwork(strict bool) *clockwork {
	c := &clockwork{start: time.Unix(1e9, 0), findings: map[string]health.Finding{}, runs: map[string][]time.Duration{}}
	c.now = c.start
	c.setPlan(&plan.Plan{
		Config: &config.Config{Timeout: config.Period(time.Minute), Strict: strict},
		Probes: []string{health.Driver, health.CUDAContext, health.Xid, health.RDMAMesh},
	}, c.now)
	return c
}

// round runs the next round, and returns its probes.
func (c *clockwork) round() string {
	if next := c.next(); next.After(c.now) {
		c.now = next
	}
	names := c.due(c.now)
	report := &health.Report{GPUs: c.gpus}
	for _, name := range names {
		finding, set := c.findings[name]
		if !set {
			finding.Status = health.Pass
		}
		report.Results = append(report.Results, health.Result{Probe: name, Target: "gpu0", Finding: finding})
		report.Probes = append(report.Probes, health.Run{Probe: name})
		c.runs[name] = append(c.runs[name], c.now.Sub(c.start))
	}
	c.record(report, c.now)
	return strings.Join(names, " ")
}

func (c *clockwork) expect(t *testing.T, want health.Verdict, when string) {
	t.Helper()
	if got := c.report(c.now).Verdict; got != want {
		t.Fatalf("%s: %s, want %s", when, got, want)
	}
}

func TestEachProbeKeepsItsInterval(t *testing.T) {
	c := newClockwork(false)
	c.expect(t, health.Undetermined, "before the first round")
	for c.now.Sub(c.start) < 2*time.Hour {
		c.round()
		c.expect(t, health.Healthy, "on a sound node")
	}
	for name, runs := range c.runs {
		var gaps []time.Duration
		for i := 1; i < len(runs); i++ {
			gaps = append(gaps, runs[i]-runs[i-1])
		}
		interval, mean := c.interval(name), runs[len(runs)-1]/time.Duration(len(gaps))
		if slices.Max(gaps) > interval || mean < interval*3/4 || slices.Min(gaps) == slices.Max(gaps) {
			t.Errorf("%s: gaps from %s to %s, %s on average, for an interval of %s", name, slices.Min(gaps), slices.Max(gaps), mean, interval)
		}
	}
}

func TestAFailureCountsOnceConfirmed(t *testing.T) {
	for _, status := range []health.Status{health.Fail, health.Unknown, health.Warn} {
		c := newClockwork(true)
		c.round()
		c.findings[health.Driver] = health.Finding{Status: status}
		c.round()
		c.expect(t, health.Healthy, "after one "+string(status))
		delete(c.findings, health.Driver)
		c.round()

		c.findings[health.Driver] = health.Finding{Status: status}
		c.round()
		c.expect(t, health.Healthy, "after another, with a pass between")
		first := c.now
		c.round()
		if c.report(c.now).Verdict == health.Healthy || c.now.Sub(first) != confirmAfter {
			t.Fatalf("%s: still healthy, or confirmed only after %s", status, c.now.Sub(first))
		}
		confirmed := c.now
		if c.round(); c.now.Sub(confirmed) < 10*time.Second {
			t.Fatalf("a known %s is tried again after %s", status, c.now.Sub(confirmed))
		}
		delete(c.findings, health.Driver)
		c.round()
		c.expect(t, health.Healthy, "after one pass")
	}
}

func TestReadinessWaitsForCUDAOnGPUsThatAppear(t *testing.T) {
	c := newClockwork(false)
	c.findings[health.Driver] = health.Finding{Status: health.Unknown, Code: health.NodeStarting}
	c.round()
	c.round()
	delete(c.findings, health.Driver)
	c.gpus = []health.GPU{{Target: "gpu0"}}
	waited := c.now
	if probes := c.round(); probes != "driver xid" || c.now.Sub(waited) > startingPoll {
		t.Fatalf("ran %s after %s", probes, c.now.Sub(waited))
	}
	c.expect(t, health.Undetermined, "before CUDA has seen the GPU")
	if probes := c.round(); !strings.Contains(probes, health.CUDAContext) || c.now.Sub(waited) > startingPoll {
		t.Fatalf("ran %s after %s", probes, c.now.Sub(waited))
	}
	c.expect(t, health.Healthy, "after it has")
}

func TestAFatalXidBringsTheContextForward(t *testing.T) {
	c := newClockwork(false)
	c.round()
	c.findings[health.Xid] = health.Finding{Status: health.Fail, Code: health.XidFatal}
	for len(c.runs[health.CUDAContext]) < 2 {
		c.round()
	}
	if at := c.runs[health.CUDAContext][1]; at > 2*time.Minute {
		t.Errorf("cuda-context ran again after %s", at)
	}
}

func TestResultsGoStaleAfterThreeIntervalsAndTheDeadline(t *testing.T) {
	c := newClockwork(false)
	c.round()
	limit := c.start.Add(150 * time.Second)
	if got := c.freshUntil(c.now); !got.Equal(limit) {
		t.Errorf("fresh for %s", got.Sub(c.start))
	}
	c.now = limit.Add(-time.Second)
	c.expect(t, health.Healthy, "just before")
	c.now = limit
	c.expect(t, health.Undetermined, "at the limit")
	var stale []string
	for _, r := range c.report(c.now).Results {
		if r.Code == health.ProbeStale {
			stale = append(stale, r.Probe)
		}
	}
	if !slices.Equal(stale, []string{health.Driver, health.Xid}) {
		t.Errorf("stale: %v", stale)
	}
}
