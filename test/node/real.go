package node

import (
	"os"
	"testing"
)

// Real is the machine that the test runs on, with its own libraries, sysfs and procfs. It is for the virtual machine.
func Real(t testing.TB, binary string) *Node {
	t.Helper()
	n := &Node{Dir: openDir(t), Binary: binary, t: t}
	n.env = map[string]string{"PATH": os.Getenv("PATH"), "GPUHEALTHD_SOCKET": n.Path("run/status.sock")}
	return n
}
