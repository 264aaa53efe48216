package vm

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestParseKeepsEachOutcome(t *testing.T) {
	output := strings.ReplaceAll(`starting
^=== RUN   TestGood
^--- PASS: TestGood (1.50s)
^=== RUN   TestBad
^=== RUN   TestBad/fine
^--- PASS: TestBad/fine (0.00s)
^=== RUN   TestBad/broken
    bad_test.go:7: the reason
^--- FAIL: TestBad/broken (0.00s)
^--- FAIL: TestBad (0.00s)
^=== RUN   TestLeftOut
^--- SKIP: TestLeftOut (0.00s)
^=== RUN   TestCutShort
^=== RUN   TestCutShort/fine
^--- PASS: TestCutShort/fine (0.00s)
`, "^", "\x16")

	results, rest := parse(t, []byte(output))
	got := map[string]string{}
	for _, r := range results {
		got[r.name] = r.action
	}
	want := map[string]string{"TestGood": "pass", "TestBad": "fail", "TestLeftOut": "skip", "TestCutShort": ""}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatal(diff)
	}
	if results[0].seconds != 1.5 || !strings.Contains(results[1].output, "the reason") || rest != "starting\n" {
		t.Errorf("got %+v and %+v, with %q left over", results[0], results[1], rest)
	}
}
