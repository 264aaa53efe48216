package abi

import (
	"os"
	"os/exec"
	"strings"
	"testing"
	"unicode"

	"github.com/google/go-cmp/cmp"

	"gpuhealthd/csrc/kernels"
	"gpuhealthd/test/harness"
)

func TestPTXIsCurrent(t *testing.T) {
	harness.CUDAFiles(t, "12.9")
	generate := exec.Command(harness.Root() + "/csrc/kernels/generate/ptx")
	generate.Stderr = os.Stderr
	ptx, err := generate.Output()
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(kernels.PTX, string(ptx)); diff != "" {
		t.Errorf("kernels.ptx is not what kernels.c compiles to; run make ptx:\n%s", diff)
	}
}

func TestPTXSuitsOldDrivers(t *testing.T) {
	if !strings.Contains(kernels.PTX, ".version 6.0\n.target sm_70\n") || strings.ContainsFunc(kernels.PTX, func(r rune) bool { return r > unicode.MaxASCII }) {
		t.Error("the PTX must be ASCII, of version 6.0, for sm_70")
	}
}

func TestPTXAssemblesForEveryGPU(t *testing.T) {
	for version, targets := range map[string]string{"12.9": "70 72 75 80 86 87 89 90 100 101 103 120 121", "13.2": "75 90 103 110 120"} {
		for target := range strings.FieldsSeq(targets) {
			ptxas := exec.Command(harness.CUDAFiles(t, version)+"/bin/ptxas", "-arch", "sm_"+target, "-o", os.DevNull, harness.Root()+"/csrc/kernels/kernels.ptx")
			if out, err := ptxas.CombinedOutput(); err != nil {
				t.Errorf("ptxas %s for sm_%s: %v\n%s", version, target, err, out)
			}
		}
	}
}
