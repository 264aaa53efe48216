// Package health defines results, verdicts and the catalogue of finding codes.
// Its JSON is the public report format.
package health

import (
	"encoding/json"
	"slices"
	"time"
)

// Status is the outcome of one probe on one target.
type Status string

const (
	Skip    Status = "skip"    // does not apply
	Pass    Status = "pass"    // checked and sound
	Warn    Status = "warn"    // worth a look; the launch is expected to work
	Unknown Status = "unknown" // should have been checked, could not be
	Fail    Status = "fail"    // checked and broken
)

// Statuses lists every status, the worst last.
var Statuses = []Status{Skip, Pass, Warn, Unknown, Fail}

// Severity orders statuses: the higher, the worse.
func (s Status) Severity() int { return slices.Index(Statuses, s) }

// Problem reports whether someone should read about it.
func (s Status) Problem() bool { return s.Severity() > Pass.Severity() }

// Finding says what was seen and what to do about it.
type Finding struct {
	Status  Status `json:"status"`
	Code    Code   `json:"code"`
	Summary string `json:"summary"`
	Remedy  string `json:"remedy"`
}

// Node is the target of results that concern no single device.
const Node = "node"

// Result is one probe's answer for one target: its worst finding, and the lesser ones in Also.
type Result struct {
	Probe  string `json:"probe"`
	Target string `json:"target"`
	Finding
	Also            []Finding `json:"also,omitempty"`
	DurationSeconds float64   `json:"duration_seconds"`
	Evidence        Evidence  `json:"evidence"`
}

// Findings returns all of the result's findings, the worst first.
func (r Result) Findings() []Finding { return append([]Finding{r.Finding}, r.Also...) }

// Cap lowers each finding that is worse than limit, and appends the reason to its summary.
func (r Result) Cap(limit Status, reason string) Result {
	findings := r.Findings()
	for i, f := range findings {
		if f.Status.Severity() > limit.Severity() {
			findings[i].Status, findings[i].Summary = limit, f.Summary+" ("+reason+")"
		}
	}
	r.Finding, r.Also = findings[0], findings[1:]
	return r
}

// Evidence holds the readings behind a result.
type Evidence map[string]any

// Get reads one piece of evidence, whether it was set in this process or decoded from JSON.
func Get[T any](e Evidence, key string) (value T, ok bool) {
	raw, ok := e[key]
	if !ok {
		return value, false
	}
	if value, ok = raw.(T); ok {
		return value, true
	}
	encoded, err := json.Marshal(raw)
	ok = err == nil && json.Unmarshal(encoded, &value) == nil
	return value, ok
}

// Peer is one direction between two devices, under the evidence key "peers".
type Peer struct {
	Target string    `json:"target"`
	State  PeerState `json:"state"`
	Code   Code      `json:"code,omitempty"`
	Detail string    `json:"detail,omitempty"`
}

// PeerState is a cell of a pair probe's matrix.
type PeerState string

const (
	PeerOK       PeerState = "ok"
	PeerFailed   PeerState = "failed"
	PeerUnpaired PeerState = "unpaired" // the two are not meant to reach each other
	PeerUntested PeerState = "untested"
)

// Verdict is the answer for the whole node.
type Verdict string

const (
	Healthy      Verdict = "healthy"
	Unhealthy    Verdict = "unhealthy"
	Undetermined Verdict = "undetermined"
)

// Decide sums results up. With strict, a warning counts as a failure.
func Decide(results []Result, strict bool) Verdict {
	seen := map[Status]bool{}
	for _, r := range results {
		seen[r.Status] = true
		for _, f := range r.Also {
			seen[f.Status] = true
		}
	}
	switch {
	case seen[Fail], strict && seen[Warn]:
		return Unhealthy
	case seen[Unknown], !seen[Pass] && !seen[Warn]:
		return Undetermined
	}
	return Healthy
}

// Schema is the version of the JSON report.
const Schema = 1

// Report is everything that is known about the node at one time.
type Report struct {
	Schema  int       `json:"schema"`
	Verdict Verdict   `json:"verdict"`
	Version string    `json:"version"`
	Time    time.Time `json:"time"`
	Plan    string    `json:"plan,omitempty"`
	GPUs    []GPU     `json:"gpus"`
	Ports   []Port    `json:"ports"`
	Probes  []Run     `json:"probes"`
	Results []Result  `json:"results"`
}

// GPU identifies a GPU or a MIG instance.
type GPU struct {
	Target   string `json:"target"`
	Index    int    `json:"index"`
	UUID     string `json:"uuid"`
	PCIBusID string `json:"pci_bus_id"`
	Model    string `json:"model"`
}

// Port identifies an RDMA port.
type Port struct {
	Target    string `json:"target"`
	Device    string `json:"device"`
	Port      int    `json:"port"`
	PCIBusID  string `json:"pci_bus_id"`
	LinkLayer string `json:"link_layer"`
	Address   string `json:"address"`
}

// Run is a probe's latest run.
type Run struct {
	Probe           string    `json:"probe"`
	Time            time.Time `json:"time"`
	DurationSeconds float64   `json:"duration_seconds"`
}
