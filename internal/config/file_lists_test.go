package config

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestFileTakesYAMLLists(t *testing.T) {
	path := filepath.Join(t.TempDir(), "config.yaml")
	if err := os.WriteFile(path, []byte("skip: [xid, vram]\ngpus: []\nrdma_ports:\n  - mlx5_0\n  - mlx5_1:1\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	c, err := Load([]string{Serve, "--config", path}, func(string) string { return "" }, "", io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	want := []any{ProbeList{"xid", "vram"}, GPUList(nil), PortList{{"mlx5_0", 0}, {"mlx5_1", 1}}}
	if diff := cmp.Diff(want, []any{c.Skip, c.GPUs, c.RDMAPorts}); diff != "" {
		t.Error(diff)
	}
}
