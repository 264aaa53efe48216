package node

import (
	"os"
	"testing"
)

// Real is the machine that the test runs on, with its own libraries, sysfs and procfs. It is for the virtual machine.
func Real(t testing.TB, binary string) *Node {
	t.Helper()
	dir, err := os.MkdirTemp("", "node-")
	check(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	check(t, os.Chmod(dir, 0o777))
	n := &Node{Dir: dir, Binary: binary, t: t}
	n.env = map[string]string{"PATH": os.Getenv("PATH"), "GPUHEALTHD_SOCKET": n.Path("run/status.sock")}
	return n
}
