package probes

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"gpuhealthd/internal/health"
	"gpuhealthd/internal/host"
	"gpuhealthd/internal/observe"
	"gpuhealthd/internal/text"
	"gpuhealthd/internal/xid"
)

// xidMemory is how long an event that has passed still warns.
const xidMemory = 24 * time.Hour

func judgeXid(r *observe.Round) []health.Result {
	if r.LogError != nil && len(r.Xids) == 0 {
		f := skip(fmt.Sprintf("cannot read %s: %s; that can need root or CAP_SYSLOG", text.Clean(r.Plan.Config.Kmsg, 128), r.LogError))
		if r.LogCutShort() {
			f = Incomplete("the round ended before the kernel log was read")
		}
		return []health.Result{newResult(health.Node, 0, nil, f)}
	}
	var results []health.Result
	// A switch's events, and those of a GPU that NVML has lost, have no GPU to go to.
	lost := unlisted(r)
	if entries := entriesOf(r, func(e *xid.Entry) bool {
		return e.Switch || slices.ContainsFunc(lost, func(gpu host.PCIGPU) bool { return host.PCISlot(gpu.Address) == e.Slot }) || offTheBus(r, e)
	}); len(entries) > 0 {
		results = append(results, judgeEvents(r, health.Node, health.Evidence{}, entries))
	}
	for _, gpu := range r.All {
		switch {
		case !gpu.Chosen:
		case gpu.PCI == "":
			results = append(results, newResult(gpu.Target, 0, health.Evidence{"uuid": gpu.UUID}, skip("its PCI address is not known")))
		default:
			entries := entriesOf(r, func(e *xid.Entry) bool { return !e.Switch && e.Slot == host.PCISlot(gpu.PCI) })
			results = append(results, judgeEvents(r, gpu.Target, health.Evidence{"uuid": gpu.UUID}, entries))
		}
	}
	return results
}

// offTheBus reports whether the event's GPU is in neither NVML nor sysfs, on a host that should see it.
func offTheBus(r *observe.Round, e *xid.Entry) bool {
	return !r.Platform.Confined &&
		!slices.ContainsFunc(r.All, func(gpu *observe.GPU) bool { return host.PCISlot(gpu.PCI) == e.Slot }) &&
		!slices.ContainsFunc(r.OnBus, func(gpu host.PCIGPU) bool { return host.PCISlot(gpu.Address) == e.Slot })
}

func entriesOf(r *observe.Round, belongs func(*xid.Entry) bool) []*xid.Entry {
	entries := slices.DeleteFunc(slices.Clone(r.Xids), func(e *xid.Entry) bool { return !belongs(e) })
	slices.SortStableFunc(entries, func(a, b *xid.Entry) int { return int(b.Last - a.Last) })
	return entries
}

func judgeEvents(r *observe.Round, target string, evidence health.Evidence, entries []*xid.Entry) health.Result {
	counts := map[string]int{}
	findings := []health.Finding{pass("no Xid that matters in the kernel log")}
	for _, e := range entries {
		counts[strconv.Itoa(e.Code)] += e.Count
		age := max(r.Now-e.Last, 0)
		name := "Xid"
		if e.Switch {
			name = "SXid"
		}
		seen := fmt.Sprintf("%s %d on %s, %s ago (%s): \"%s\"", name, e.Code, e.Slot, age.Round(time.Second), text.Count(e.Count, "time"), e.Text)
		switch class := r.Plan.Xids.Class(e.Kind); {
		case class == xid.Fatal && !e.Cleared:
			findings = append(findings, fail(health.XidFatal, seen, fatalXidRemedy(e)))
		case age >= xidMemory:
		case class == xid.Fatal:
			findings = append(findings, warn(health.XidRecovered, seen+"; the GPU has worked since", "Nothing to do now. If it happens again, have the hardware checked."))
		case class == xid.Warning:
			findings = append(findings, warn(health.XidWarning, seen,
				fmt.Sprintf("A launch should still work. Look the number up in NVIDIA's Xid catalog if it repeats; --xid-ignore %d silences it.", e.Code)))
		}
	}
	evidence["xid_counts"] = counts
	return newResult(target, 0, evidence, findings...)
}

func fatalXidRemedy(e *xid.Entry) string {
	const clears = " This clears once the driver asks for no recovery and the GPU passes cuda-context or takes on a new workload. " +
		"The daemon runs no cuda-context in exclusive mode or under MPS, unless it has --probe-busy-gpus."
	switch {
	case e.Switch:
		return "Stop all GPU work, reset all GPUs and restart nvidia-fabricmanager, or reboot." + clears
	case e.Code == xid.FallenOff:
		return "Power-cycle the node; if it happens again, have the GPU's seating, power and cooling checked."
	}
	return resetRemedy + clears
}
