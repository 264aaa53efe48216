package plan

import (
	"cmp"
	"fmt"
	"strings"

	"gpuhealthd/internal/host"
)

// readNCCLFiles reads the settings that NCCL takes from files when its environment lacks them.
// The user's file beats the system's.
func (p *Plan) readNCCLFiles() {
	p.ncclFiles = map[string]string{}
	own := cmp.Or(p.Getenv("NCCL_CONF_FILE"), p.Getenv("HOME")+"/.nccl.conf")
	for _, path := range []string{own, p.Host.Root("/etc/nccl.conf")} {
		for line := range strings.Lines(host.Read(path)) {
			key, value, found := strings.Cut(strings.TrimRight(line, "\r\n"), "=")
			if _, set := p.ncclFiles[key]; found && !set && strings.HasPrefix(key, "NCCL_") {
				p.ncclFiles[key] = value
			}
		}
	}
}

// NCCLSetting reads a number as NCCL does: what does not start with one is the default.
func (p *Plan) NCCLSetting(name string, fallback int) int {
	value := fallback
	if _, err := fmt.Sscan(p.Getenv("NCCL_"+name), &value); err != nil {
		return fallback
	}
	return value
}
