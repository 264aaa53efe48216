package engine

import (
	"maps"
	"slices"
	"time"

	"gpuhealthd/internal/health"
	"gpuhealthd/internal/history"
	"gpuhealthd/internal/observe"
)

// The daemon's results depend on earlier ones in two ways.

// keepVerdicts gives a GPU that was left alone the last result that it had with a context.
func keepVerdicts(round *observe.Round, past *history.History, results []health.Result) {
	for i, result := range results {
		at := slices.IndexFunc(round.Devices, func(d *observe.Device) bool { return d.Target == result.Target })
		if at < 0 || !round.Plan.OpensContext(result.Probe) || round.Devices[at].UUID == "" {
			continue
		}
		gpu := past.GPU(round.Devices[at].UUID)
		last, known := gpu.Verdicts[result.Probe]
		switch {
		case round.Devices[at].CUDA != nil && result.Status != health.Unknown:
			if gpu.Verdicts == nil {
				gpu.Verdicts = map[string]history.Verdict{}
			}
			gpu.Verdicts[result.Probe] = history.Verdict{At: round.Now, Result: result}
		case result.Code == health.CUDAInUse && known:
			kept := last.Result
			// WorkloadAt is the last reading before the workload, which may be the verdict's own.
			if gpu.WorkloadAt >= last.At {
				kept = kept.Cap(health.Warn, "a workload has started on this GPU since")
			}
			kept.Target, kept.Evidence = result.Target, health.Evidence{"not_rerun": result.Summary, "age_seconds": (round.Now - last.At).Seconds()}
			maps.Copy(kept.Evidence, last.Result.Evidence)
			results[i] = kept
		}
	}
}

// startingCodes are what a machine shows while its drivers and links are coming up.
var startingCodes = []health.Code{
	health.DriverNotLoaded, health.DriverGPUCount, health.DriverGPUNotFound, health.DriverMIGEmpty, health.GPUMissing, health.GPUFabric,
	health.CUDAFabricNotReady, health.CUDAUVM, health.CUDANoDevice,
	health.RDMANoAccess, health.RDMANoPort, health.RDMAPortMissing, health.RDMAPortDown, health.RDMANoSM, health.RDMAGIDEmpty,
}

// excuseBoot turns such failures into "not known yet", for a while, and only until the probe has once been free of them.
func excuseBoot(round *observe.Round, past *history.History, results []health.Result) {
	starting, checked := map[string]bool{}, map[string]bool{}
	for i, result := range results {
		checked[result.Probe] = checked[result.Probe] || result.Status != health.Skip
		if result.Status != health.Fail || past.Settled[result.Probe] || round.Now >= time.Duration(round.Plan.Config.BootGrace) ||
			slices.ContainsFunc(result.Findings(), func(f health.Finding) bool { return f.Status == health.Fail && !slices.Contains(startingCodes, f.Code) }) {
			continue
		}
		starting[result.Probe] = true
		results[i].Also, results[i].Finding = nil, health.Finding{
			Status: health.Unknown, Code: health.NodeStarting, Summary: "the node is still starting: " + result.Summary,
			Remedy: "Wait. If it stays so past --boot-grace, it becomes a failure. " + result.Remedy,
		}
	}
	for probe, checked := range checked {
		if checked && !starting[probe] {
			past.Settled[probe] = true
		}
	}
}
