package bench

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"gpuhealthd/test/harness"
)

// mebibytes adds up fields of a file such as /proc/PID/status. It is 0 for a process that has gone.
func mebibytes(pid int, file string, fields ...string) (sum float64) {
	content, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
	for _, field := range fields {
		var kibibytes float64
		_, rest, _ := strings.Cut(string(content), "\n"+field+":")
		_, _ = fmt.Sscan(rest, &kibibytes)
		sum += kibibytes / 1024
	}
	return sum
}

// cpuSeconds includes the children that the process has reaped, which Linux tells only to 10 ms.
func cpuSeconds(b *testing.B, pid int) float64 {
	var own unix.Timespec
	const schedulerClock = 2
	harness.Check(b, unix.ClockGettime(int32(^pid<<3|schedulerClock), &own)) // as clock_getcpuclockid makes the id
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	harness.Check(b, err)
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')'):]))
	user, _ := strconv.ParseFloat(fields[14], 64)
	system, _ := strconv.ParseFloat(fields[15], 64)
	return float64(own.Nano())/1e9 + (user+system)/100
}
