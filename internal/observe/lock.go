package observe

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// Two probes on one GPU would count each other's context as used memory, or shut each other
// out in exclusive mode. So each takes a lock: an abstract socket, which needs no file
// and no privilege, and goes with its process. Anyone can hold it, so it only ever delays a gate.

type locks []int

// try reports false only if another process has the lock.
func (l *locks) try(uuid string) bool {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return true
	}
	if err := unix.Bind(fd, &unix.SockaddrUnix{Name: "@gpuhealthd/" + uuid}); err != nil {
		_ = unix.Close(fd)
		return err != unix.EADDRINUSE
	}
	*l = append(*l, fd)
	return true
}

func (l *locks) release() {
	for _, fd := range *l {
		_ = unix.Close(fd)
	}
}

// lockGPUs waits for up to a third of the round, and then goes ahead without.
func lockGPUs(ctx context.Context, r *Round) (release func(), waited bool) {
	ctx, cancel := context.WithTimeout(ctx, r.Plan.Config.Deadline()/3)
	defer cancel()
	var uuids []string
	for _, d := range r.Devices {
		if d.UUID != "" {
			uuids = append(uuids, d.UUID)
		}
	}
	slices.Sort(uuids) // one order for everyone, so that two gates never wait for each other
	held := &locks{}
	for _, uuid := range uuids {
		for !held.try(uuid) && ctx.Err() == nil {
			waited = true
			time.Sleep(10 * time.Millisecond)
		}
	}
	return held.release, waited
}

// lockIdleGPUs never waits: a gate at work means that a launch is coming.
func lockIdleGPUs(r *Round) (release func()) {
	held := &locks{}
	for _, d := range r.Devices {
		if d.GPU.Unusable() {
			continue
		}
		if !r.Plan.Config.ProbeBusyGPUs {
			d.LeftAlone = whyLeaveAlone(r, d)
		}
		if d.LeftAlone == "" && !held.try(d.UUID) {
			d.LeftAlone = "a launch gate is probing it"
		}
	}
	return held.release
}
