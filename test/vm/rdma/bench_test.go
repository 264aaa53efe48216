//go:build guest

package rdma

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"gpuhealthd/test/vm/guest"
)

// These report figures of their own: the time of an iteration includes setting the rails up.

// timeGate returns the median wall time of three runs of the gate, each with the given outcome.
func timeGate(b *testing.B, working, failing int) float64 {
	b.Helper()
	var times []float64
	for range 3 {
		start := time.Now()
		o := machine(b).Run("probe", "--once", "--format", "json")
		times = append(times, time.Since(start).Seconds())
		wantPaths(b, o.Exits(0), working, failing)
	}
	slices.Sort(times)
	return times[1]
}

func once(b *testing.B) {
	if b.N > 1 {
		b.Skip("the rails last until the benchmark ends: use -guest.benchtime 1x")
	}
	b.ReportMetric(0, "ns/op")
}

// Targets: at most 4 extra seconds without routes, and 30 times faster than perftest.
func BenchmarkEightRails(b *testing.B) {
	once(b)
	rails := guest.Rails(b, 8)
	unrouted := timeGate(b, 0, 56)
	guest.Route(b, rails)
	routed := timeGate(b, 56, 0)
	start := time.Now()
	for _, from := range rails {
		for _, to := range rails {
			writeBandwidth(b, from, to)
		}
	}
	perftest := time.Since(start).Seconds()
	b.ReportMetric(routed, "s-routed")
	b.ReportMetric(unrouted-routed, "s-extra-unrouted")
	b.ReportMetric(perftest, "s-ib_write_bw")
	b.ReportMetric(perftest/routed, "times-faster")
}

// writeBandwidth runs ib_write_bw at its quickest: the fewest writes that it accepts, of one packet each.
func writeBandwidth(b *testing.B, from, to guest.Rail) {
	b.Helper()
	command := func(r guest.Rail, more ...string) *exec.Cmd {
		return exec.Command("ib_write_bw", append(strings.Fields("-F -x 1 -n 5 -s 1024 -d "+r.Device), more...)...)
	}
	server := command(to)
	if err := server.Start(); err != nil {
		b.Fatal(err)
	}
	for deadline := time.Now().Add(guest.Patience); !listening(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.Fatal("ib_write_bw does not listen")
		}
	}
	if out, err := command(from, "127.0.0.1").CombinedOutput(); err != nil {
		b.Fatalf("%v\n%s", err, out)
	}
	if err := server.Wait(); err != nil {
		b.Fatalf("the server: %v", err)
	}
}

// Target: all 992 paths within the default deadline of 60 seconds.
func Benchmark32Rails(b *testing.B) {
	once(b)
	rails := guest.Rails(b, 32)
	b.ReportMetric(timeGate(b, 0, 992), "s-unrouted")
	guest.Route(b, rails)
	b.ReportMetric(timeGate(b, 992, 0), "s-routed")
}
