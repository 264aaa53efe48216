package daemon

import (
	"context"
	"fmt"
	"slices"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"

	"gpuhealthd/internal/health"
)

const readyPoll = time.Second

// FollowReadiness is the main process of gpuhealthd-ready.service. It sends READY=1 once the
// node is healthy, and from then on returns an error when it no longer is. A daemon that is
// away, or has no results yet, gets the time of patience. It returns nil when ctx ends.
func FollowReadiness(ctx context.Context, socket string, patience time.Duration) error {
	client := Client{Socket: socket}
	var lastHealthy time.Time
	status := ""
	for {
		r, err := client.Fetch(ctx)
		if ctx.Err() != nil {
			return nil
		}
		line := "waiting for the daemon"
		if err == nil {
			line = statusLine(r)
		}
		if line != status {
			status = line
			notify("STATUS=" + status)
		}
		switch {
		case err == nil && r.Verdict == health.Healthy:
			if lastHealthy.IsZero() {
				notify(systemd.SdNotifyReady)
			}
			lastHealthy = time.Now()
		case lastHealthy.IsZero(): // the unit's start timeout ends this wait
		case err == nil && !onlyPending(r):
			return fmt.Errorf("the node is %s", status)
		case time.Since(lastHealthy) > patience:
			return fmt.Errorf("no verdict from the daemon for %s", patience)
		}
		select {
		case <-time.After(readyPoll):
		case <-ctx.Done():
			return nil
		}
	}
}

// onlyPending reports whether the daemon has found nothing wrong so far, and is not done.
func onlyPending(r *health.Report) bool {
	return r.Verdict == health.Undetermined &&
		slices.ContainsFunc(r.Results, func(r health.Result) bool { return r.Code == health.ProbePending }) &&
		!slices.ContainsFunc(r.Results, func(r health.Result) bool { return r.Status == health.Unknown && r.Code != health.ProbePending })
}
