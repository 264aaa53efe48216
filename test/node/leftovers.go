package node

import (
	"gpuhealthd/test/harness"
	"os"
	"strconv"
)

// Running returns the pids of all processes that Command started, and of their descendants.
// It knows them by their working folder, which an orphan keeps.
func (n *Node) Running() []int {
	n.t.Helper()
	entries, err := os.ReadDir("/proc")
	harness.Check(n.t, err)
	var pids []int
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if dir, _ := os.Readlink("/proc/" + entry.Name() + "/cwd"); dir == n.Dir {
				pids = append(pids, pid)
			}
		}
	}
	return pids
}
