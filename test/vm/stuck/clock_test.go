//go:build guest

package stuck

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"gpuhealthd/internal/health"
	"gpuhealthd/test/vm/guest"
)

func TestDaemonAcrossStepsOfTheClock(t *testing.T) {
	n := newNode(t)
	daemon := n.serve()
	n.await(health.Healthy)
	// Forwards, every result would look stale and every call hung. Backwards, no round would be due for years.
	for _, step := range []string{"+4 years", "-8 years", "+4 years"} {
		guest.Sh(t, "date -s '"+step+"'")
		n.rounds(3, func(r health.Report) {
			if r.Verdict != health.Healthy {
				t.Fatalf("after a step of %s: %+v", step, r)
			}
		})
		if reported := n.status().Time; time.Since(reported).Abs() > time.Hour {
			t.Errorf("after a step of %s the report is dated %s", step, reported)
		}
	}
	// The log also shows an alarm that came and went between two looks.
	if log, code := daemon.stop(syscall.SIGTERM); code != 0 || strings.Contains(log, "msg=finding") {
		t.Errorf("exit %d\n%s", code, log)
	}
}
