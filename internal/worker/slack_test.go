package worker

import (
	"os/exec"
	"runtime"
	"testing"
)

func TestSlackReachesOnlyTheChildrenThatAskForIt(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	ofAChild := func() string {
		out, err := exec.Command("cat", "/proc/self/timerslack_ns").Output()
		if err != nil {
			t.Fatal(err)
		}
		return string(out)
	}
	before := ofAChild()
	restore := slacken()
	during := ofAChild()
	restore()
	if after := ofAChild(); during != "1000000\n" || after != before {
		t.Errorf("the slack was %q, then %q, then %q", before, during, after)
	}
}
