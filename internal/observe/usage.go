package observe

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"

	"gpuhealthd/csrc/libcuda"
	"gpuhealthd/internal/history"
	"gpuhealthd/internal/host"
	"gpuhealthd/internal/nvml"
	"gpuhealthd/internal/plan"
	"gpuhealthd/internal/worker"
)

const (
	// idleBytes is what an idle GPU may show as used. Older drivers add their reserve to it.
	idleBytes       = 512 << 20
	coarseIdleBytes = 1536 << 20
	// workerBytes is more than a worker of ours ever holds. Any process can take a worker's name.
	workerBytes = 2 << 30
	// coolDown keeps the daemon off a GPU whose server may be restarting.
	coolDown = 2 * time.Minute
)

// Usage is NVML's reading, with the processes looked up.
type Usage struct {
	nvml.Usage
	Holders    []Holder     // the largest first; none of them is a worker of ours
	Ownerless  uint64       // bytes in use, beyond the idle amount, that no process accounts for
	Occupied   bool         // more than the idle amount is in use, and not by our workers
	HostMemory *nvml.Memory // for a GPU that shares the host's
	Past       history.GPU
}

// Holder is a process with memory on a GPU.
type Holder struct {
	nvml.Process
	Name, User string
}

// Working reports whether a compute process is on the GPU.
func (u *Usage) Working() bool {
	return slices.ContainsFunc(u.Holders, func(h Holder) bool { return !h.Graphics })
}

// Required is vLLM's rule, or --min-free if that asks for more.
func Required(p *plan.Plan, total uint64) uint64 {
	return max(uint64(math.Ceil(float64(total)*p.Fraction)), uint64(p.Config.MinFree))
}

func (o *Observer) readUsage(r *Round, d *Device, processes *host.Processes) {
	if d.UUID == "" {
		return
	}
	past := o.History.GPU(d.UUID)
	var listed, own uint64
	var pids []int
	ours := false
	for _, p := range d.Processes {
		size := sizeOf(Holder{Process: p})
		listed += size
		found := processes.Lookup(p.PID)
		if strings.HasPrefix(found.Name, worker.ProcessPrefix) && size < workerBytes {
			ours, own = true, own+size
			continue
		}
		d.Holders = append(d.Holders, Holder{p, found.Name, found.User})
		if !p.Graphics {
			pids = append(pids, p.PID)
			if !slices.Contains(past.PIDs, p.PID) {
				past.WorkloadAt = max(past.WorkloadAt, past.ReadAt, found.Started)
			}
		}
	}
	slices.SortStableFunc(d.Holders, func(a, b Holder) int { return cmp.Compare(sizeOf(b), sizeOf(a)) })
	if m := d.Memory; m != nil {
		idle := uint64(idleBytes)
		if m.Coarse {
			idle = coarseIdleBytes
		}
		used := m.Total - min(m.Free, m.Total)
		if d.Occupied = used > own+idle; used > listed+idle {
			d.Ownerless = used - listed
		}
	}

	if d.ProcessesKnown {
		past.ReadAt, past.PIDs = r.Now, pids
	}
	inUse := d.Working() || d.Occupied
	// The use may have lasted until just now.
	if inUse || past.InUse {
		past.UsedAt = r.Now
	}
	past.InUse = inUse
	if past.Ownerless++; d.Ownerless == 0 || len(d.Holders) > 0 || ours || !d.ProcessesKnown {
		past.Ownerless = 0
	}
	d.Past = *past
}

func sizeOf(h Holder) uint64 {
	if h.Bytes == nil {
		return 0
	}
	return *h.Bytes
}

// whyLeaveAlone is the daemon's rule for keeping off a GPU; it returns "" for one that is idle.
func whyLeaveAlone(r *Round, d *Device) string {
	switch {
	case d.Working():
		return "a workload is running on it"
	case d.Occupied:
		return "its memory is in use"
	case !d.ProcessesKnown:
		return "its process list cannot be read"
	case r.Platform.MPS: // a client of ours would start a server under our user, or displace another's
		return "MPS is running"
	case d.GPU.Exclusive:
		return "it is in exclusive mode"
	case d.Past.UsedAt != 0 && r.Now-d.Past.UsedAt < coolDown:
		return "it was in use less than two minutes ago"
	}
	return ""
}

// yieldToWorkloads is for --probe-busy-gpus: a GPU on which its workload leaves no room is not broken.
func yieldToWorkloads(r *Round) {
	noRoom := func(f *worker.Fault) bool {
		return f.Returned(libcuda.ErrOutOfMemory) && f.Call != "cuMemHostAlloc" || f.Returned(libcuda.ErrDeviceUnavailable)
	}
	for _, d := range r.Devices {
		if c := d.CUDA; r.Plan.Daemon && c != nil && (d.Working() || d.Occupied) &&
			slices.ContainsFunc([]*worker.Fault{c.Fault, c.Pinned, c.Pool, c.Virtual, c.Multicast, c.ComputeFault, c.Peer.Fault, c.Direct.Fault}, noRoom) {
			d.CUDA, d.LeftAlone = nil, "its workload leaves no room for a probe"
		}
	}
}
