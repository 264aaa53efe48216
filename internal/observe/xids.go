package observe

import (
	"context"
	"errors"
	"slices"

	"gpuhealthd/internal/health"
	"gpuhealthd/internal/host"
	"gpuhealthd/internal/nvml"
	"gpuhealthd/internal/worker"
	"gpuhealthd/internal/xid"
)

func (o *Observer) readXids(ctx context.Context, r *Round) {
	if r.Runs(health.Xid) {
		r.LogError = o.kernelLog.Read(ctx, r.Plan.Config.Kmsg, &o.History.Xids, r.Plan.Xids)
		r.Xids = o.History.Xids.Entries
	}
}

func countXids(entries []*xid.Entry) map[xid.Kind]int {
	counts := map[xid.Kind]int{}
	for _, entry := range entries {
		counts[entry.Kind] = entry.Count
	}
	return counts
}

// clearXids marks the events after which a GPU has been seen to work. earlier holds the
// counts from before this round's contexts, since only those events came before them.
func (o *Observer) clearXids(r *Round, earlier map[xid.Kind]int) {
	for _, entry := range r.Xids {
		workedSince := func(d *Device) bool {
			h := d.GPU.Health
			if d.GPU.Fault != nil || h != nil && h.Recovery != nil && *h.Recovery != nvml.NoRecovery {
				return false
			}
			return d.Past.WorkloadAt > entry.Last || earlier[entry.Kind] == entry.Count && d.CUDA.worked()
		}
		if entry.Switch { // it concerns every GPU
			entry.Cleared = entry.Cleared || len(r.Devices) > 0 && !slices.ContainsFunc(r.Devices, func(d *Device) bool { return !workedSince(d) })
			continue
		}
		entry.Cleared = entry.Cleared || slices.ContainsFunc(r.Devices, func(d *Device) bool {
			return host.PCISlot(d.GPU.PCI) == entry.Slot && workedSince(d)
		})
	}
}

// worked reports whether there was a context, and nothing on it went wrong that could be the
// GPU's doing. A driver that only refuses one of NCCL's features does not count.
func (c *CUDA) worked() bool {
	if c == nil || c.Fault != nil || c.Close != nil || c.Answers.Wrong > 0 || c.Pinned != nil && !c.Pinned.Of(worker.Unsupported) {
		return false
	}
	return !slices.ContainsFunc([]*worker.Fault{c.Pool, c.Virtual, c.Multicast, c.ComputeFault}, func(f *worker.Fault) bool {
		return f.Died() || f.Of(worker.WrongData)
	})
}

// LogCutShort reports whether the log could be read, given more time.
func (r *Round) LogCutShort() bool {
	return errors.Is(r.LogError, context.DeadlineExceeded) || errors.Is(r.LogError, context.Canceled)
}
