// Package verbsim gives Go tests the scenarios and sysfs trees of the stand-in libibverbs.
// The scenario format is in test/sim/verbs/README.md.
package verbsim

import (
	"bytes"
	"fmt"
	"os/exec"
	"path/filepath"
	"sync"

	"gpuhealthd/test/harness"
)

// Scenario returns the path of a ready scenario, such as "roce8".
func Scenario(name string) string {
	return filepath.Join(harness.Root(), "test", "sim", "verbs", "scenarios", name+".txt")
}

var build = sync.OnceValue(func() error {
	cmd := exec.Command("flock", "Makefile", "make", "-s", "sim-verbs")
	cmd.Dir = harness.Root()
	return run(cmd)
})

// WriteSysfs writes into dir what a kernel would show in /sys for the scenario.
// Called again, it brings its own files up to date, each at once, and leaves all others alone.
func WriteSysfs(scenarioFile, dir string) error {
	if err := build(); err != nil {
		return err
	}
	return run(exec.Command(filepath.Join(harness.Root(), "build", "sim", "verbs", "write-sysfs"), scenarioFile, dir))
}

func run(cmd *exec.Cmd) error {
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", cmd, err, bytes.TrimSpace(out))
	}
	return nil
}
