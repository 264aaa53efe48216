package worker

import (
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// Go's monitor thread wakes every 20 µs while a process is busy, which is a tenth of a
// worker's CPU time. Timer slack spaces those wake-ups out, at the price of taking up to
// 2 ms to run other goroutines past a call that blocks. Failing to set it costs only CPU.
const (
	backgroundSlack = time.Millisecond
	usualSlack      = 50 * time.Microsecond
)

func setTimerSlack(slack time.Duration) {
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(slack), 0, 0, 0)
}

// slacken gives backgroundSlack to the processes that this goroutine starts before it calls restore.
func slacken() (restore func()) {
	runtime.LockOSThread()
	old, _ := unix.PrctlRetInt(unix.PR_GET_TIMERSLACK, 0, 0, 0, 0)
	setTimerSlack(backgroundSlack)
	return func() {
		setTimerSlack(time.Duration(old))
		runtime.UnlockOSThread()
	}
}
