package daemon

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"strings"

	systemd "github.com/coreos/go-systemd/v22/daemon"

	"gpuhealthd/internal/health"
	"gpuhealthd/internal/report"
	"gpuhealthd/internal/text"
)

// notify does nothing outside systemd, and a lost message is made up for by the next.
func notify(state string) { _, _ = systemd.SdNotify(false, state) }

// statusLine is the verdict and its first reason.
func statusLine(r *health.Report) string {
	line := report.Line(r)
	if r.Verdict != health.Healthy {
		line = string(r.Verdict) + ": " + line
	}
	return text.Clean(line, 300)
}

// announcer tells the log and systemd of changes, and nothing of rounds that change nothing.
type announcer struct {
	log      *slog.Logger
	note     string // shown in STATUS= after the verdict
	status   string
	verdict  health.Verdict
	findings map[findingKey]health.Status
}

type findingKey struct {
	probe, target string
	code          health.Code
}

func (a *announcer) announce(r *health.Report) {
	status := statusLine(r)
	if a.note != "" {
		status += "; " + a.note
	}
	if status != a.status {
		a.status = status
		notify("STATUS=" + status)
	}

	findings := map[findingKey]health.Status{}
	for _, result := range r.Results {
		for _, f := range result.Findings() {
			key := findingKey{result.Probe, result.Target, f.Code}
			if !f.Status.Problem() || f.Code == health.ProbePending {
				continue
			}
			if findings[key] = f.Status; a.findings[key] != f.Status {
				a.log.Log(context.Background(), levelOf(f), "finding", "status", f.Status, "probe", key.probe, "target", key.target,
					"code", f.Code, "summary", f.Summary, "remedy", f.Remedy)
			}
		}
	}
	for _, key := range slices.SortedFunc(maps.Keys(a.findings), func(x, y findingKey) int { return strings.Compare(x.target, y.target) }) {
		if _, still := findings[key]; !still {
			a.log.Info("cleared", "probe", key.probe, "target", key.target, "code", key.code)
		}
	}
	if r.Verdict != a.verdict && a.verdict != "" {
		a.log.Info("verdict changed", "verdict", r.Verdict)
	}
	a.findings, a.verdict = findings, r.Verdict
}

func levelOf(f health.Finding) slog.Level {
	switch {
	case f.Code == health.NodeStarting:
		return slog.LevelInfo
	case f.Status == health.Fail:
		return slog.LevelError
	}
	return slog.LevelWarn
}
