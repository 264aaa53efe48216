package host

import (
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"time"

	"gpuhealthd/internal/text"
)

// Process is what may be shown of one. Its arguments are never read: they can hold API keys.
type Process struct {
	Name    string
	User    string
	Started time.Duration // uptime
}

// Processes looks up the pids that the driver reports.
type Processes struct {
	Host     Host
	Platform Platform
	users    map[string]string
}

// Lookup returns a zero Process if the pid cannot be seen, or may mean another process here.
func (p *Processes) Lookup(pid int) Process {
	dir := p.Host.Proc(strconv.Itoa(pid))
	if !p.Platform.HostPIDs && !hasGPUOpen(dir) {
		return Process{}
	}
	process := Process{Name: text.Clean(Read(dir+"/comm"), 64)}
	if uid := field(Read(dir+"/status"), "Uid"); len(uid) > 0 {
		process.User = p.userName(uid[0])
	}
	stat := Read(dir + "/stat")
	const startTime, tick = 19, 10 * time.Millisecond // counted from the field after the name
	if fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:]); len(fields) > startTime {
		ticks, _ := firstNumber(fields[startTime:], 10)
		process.Started = time.Duration(ticks) * tick
	}
	return process
}

func hasGPUOpen(dir string) bool {
	entries, _ := os.ReadDir(dir + "/fd")
	return slices.ContainsFunc(entries, func(fd os.DirEntry) bool {
		file, _ := os.Readlink(dir + "/fd/" + fd.Name())
		return strings.HasPrefix(file, "/dev/nvidia") || file == "/dev/dxg"
	})
}

// nameServiceTime bounds the wait for a directory server that may be down.
const nameServiceTime = 500 * time.Millisecond

func (p *Processes) userName(uid string) string {
	if name, ok := p.users[uid]; ok {
		return name
	}
	found := make(chan string, 1)
	go func() {
		if u, err := user.LookupId(uid); err == nil {
			found <- u.Username
		} else {
			found <- uid
		}
	}()
	name := uid
	select {
	case name = <-found:
	case <-time.After(nameServiceTime):
	}
	if p.users == nil {
		p.users = map[string]string{}
	}
	p.users[uid] = text.Clean(name, 64)
	return p.users[uid]
}
