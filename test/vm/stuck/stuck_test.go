//go:build guest

package stuck

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"gpuhealthd/internal/health"
	"gpuhealthd/test/vm/guest"
)

// blamesOneWorker asserts that one worker is stuck, that the probe fails gpu1 and names
// that worker, and that nothing else is wrong. It returns the failure's summary.
func (n node) blamesOneWorker(r health.Report, probe string) (summary string) {
	n.t.Helper()
	pids := stuckWorkers()
	if len(pids) != 1 {
		n.t.Fatalf("want one stuck worker, got %v\n%+v", pids, r.Results)
	}
	passes := 0
	for _, result := range r.Results {
		switch {
		case result.Target == "gpu0" && result.Status == health.Pass:
			passes++
		case result.Target == "gpu1" && result.Probe == probe && result.Status == health.Fail:
			summary = result.Summary
		case result.Status.Problem():
			n.t.Fatalf("a problem beside the stuck call: %+v", result)
		}
	}
	if passes != 2 || !strings.Contains(summary, fmt.Sprintf("(pid %d) cannot be killed", pids[0])) {
		n.t.Fatalf("want both probes to pass gpu0, and %s to fail gpu1 for pid %d, got %+v", probe, pids[0], r.Results)
	}
	return summary
}

func (n node) awaitNoWorker() {
	n.t.Helper()
	guest.Eventually(n.t, "no worker is left", func() bool {
		_, status := guest.Try(n.t, "grep -qs ^gpuhealthd: /proc/[0-9]*/comm")
		return status != 0
	})
}

func TestGateWithAWorkerThatCannotBeKilled(t *testing.T) {
	n := newNode(t)
	thaw := n.freeze("cuMemAlloc")
	if summary := n.blamesOneWorker(n.gate(1), health.CUDAContext); !strings.Contains(summary, "cuMemAlloc") {
		t.Errorf("the call is not named: %s", summary)
	}
	n.blamesOneWorker(n.gate(1), health.CUDAContext)

	thaw()
	n.awaitNoWorker()
	n.gate(0)
}

func TestDaemonWithAWorkerThatCannotBeKilled(t *testing.T) {
	n := newNode(t)
	thaw := n.freeze("cuMemAlloc")
	killed := n.serve()
	guest.Eventually(t, "a worker is stuck", func() bool { return len(stuckWorkers()) > 0 })
	killed.stop(syscall.SIGKILL) // in mid-round

	// The next daemon finds the orphan.
	daemon := n.serve()
	n.await(health.Unhealthy)
	n.rounds(3, func(r health.Report) { n.blamesOneWorker(r, health.CUDAContext) })
	thaw()
	n.await(health.Healthy)

	// Then a worker of its own gets stuck, in the other library.
	thaw = n.freeze("nvmlDeviceGetUUID")
	n.await(health.Unhealthy)
	n.rounds(3, func(r health.Report) { n.blamesOneWorker(r, health.Driver) })
	thaw()
	n.await(health.Healthy)

	if log, code := daemon.stop(syscall.SIGTERM); code != 0 {
		t.Errorf("exit %d\n%s", code, log)
	}
	n.awaitNoWorker()
}
