package vm

import (
	"bytes"
	"encoding/json"
	"os/exec"
	"strings"
	"testing"

	"gpuhealthd/test/harness"
)

// result is what one of the guest's tests printed, and how it ended.
type result struct {
	name    string
	action  string // "pass", "fail", "skip", or "" for a test that never ended
	seconds float64
	output  string
}

// parse splits the output of a test binary run with -test.v=test2json by top-level test.
// The second result is the output that belongs to no test.
func parse(t *testing.T, output []byte) (results []*result, rest string) {
	t.Helper()
	convert := exec.Command("go", "tool", "test2json", "-t")
	convert.Stdin = bytes.NewReader(output)
	byName := map[string]*result{"": {}}
	for line := range strings.Lines(run(t, convert)) {
		var event struct {
			Action, Test, Output string
			Elapsed              float64
		}
		harness.Check(t, json.Unmarshal([]byte(line), &event))
		name, _, isSubtest := strings.Cut(event.Test, "/")
		if byName[name] == nil {
			byName[name] = &result{name: name}
			results = append(results, byName[name])
		}
		switch r := byName[name]; event.Action {
		case "output":
			r.output += event.Output
		case "pass", "fail", "skip":
			if !isSubtest {
				r.action, r.seconds = event.Action, event.Elapsed
			}
		}
	}
	return results, byName[""].output
}

// Relay reports each of the guest's tests as a subtest of t, with the output of those that did not pass.
func Relay(t *testing.T, output []byte) {
	t.Helper()
	results, rest := parse(t, output)
	for _, r := range results {
		t.Run(r.name, func(t *testing.T) {
			switch r.action {
			case "pass":
				t.Logf("%.1f s in the guest", r.seconds)
			case "skip":
				harness.Skip(t, r.output)
			case "fail":
				t.Errorf("failed in the guest:\n%s", r.output)
			default:
				t.Errorf("never ended in the guest:\n%s", r.output)
			}
		})
	}
	if len(results) == 0 {
		t.Error("no test ran in the guest")
	}
	if t.Failed() {
		t.Logf("outside its tests, the guest printed:\n%s", rest)
	}
}
