package nvml

import (
	"encoding/binary"
	"fmt"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"gpuhealthd/internal/worker"
)

// Health is what the driver knows of a GPU's condition. What it does not offer is nil or zero.
type Health struct {
	Recovery      *Recovery
	Uncorrectable uint64 // ECC errors since the driver was loaded
	RemapPending  bool   // or a page retirement
	RemapFailed   bool
	Fabric        Fabric
	FabricError   int
	Persistent    bool // read only while the GPU is joining the fabric
	LinksUp       int
	LinksDown     []int
	Width         int
	MaxWidth      int
	Slowdowns     []string
	Answers       int // how many of the questions had one
	Unanswered    []*worker.Fault
}

// Recovery is what the driver asks for to get a GPU back.
type Recovery int

// NoRecovery means that nothing is needed.
const NoRecovery = Recovery(nvml.GPU_RECOVERY_ACTION_NONE)

// NeedsReboot reports whether a reset will not do.
func (r Recovery) NeedsReboot() bool {
	const systemReboot = 7 // newer than go-nvml's header
	return r == Recovery(nvml.GPU_RECOVERY_ACTION_NODE_REBOOT) || r == systemReboot
}

func (r Recovery) String() string {
	switch action := nvml.DeviceGpuRecoveryAction(r); {
	case r == NoRecovery:
		return "none"
	case r.NeedsReboot():
		return "a reboot"
	case action == nvml.GPU_RECOVERY_ACTION_GPU_RESET:
		return "a GPU reset"
	case action == nvml.GPU_RECOVERY_ACTION_DRAIN_P2P:
		return "a drain of peer-to-peer work"
	case action == nvml.GPU_RECOVERY_ACTION_DRAIN_AND_RESET:
		return "a drain and a GPU reset"
	}
	return fmt.Sprintf("recovery action %d", int(r))
}

// Fabric is how far a GPU is with joining the NVLink fabric.
type Fabric int

const (
	FabricNotStarted Fabric = nvml.GPU_FABRIC_STATE_NOT_STARTED
	FabricInProgress Fabric = nvml.GPU_FABRIC_STATE_IN_PROGRESS
	FabricCompleted  Fabric = nvml.GPU_FABRIC_STATE_COMPLETED
)

// Joining reports whether the GPU waits for the fabric manager.
func (f Fabric) Joining() bool { return f == FabricNotStarted || f == FabricInProgress }

// maxLinks leaves room above the 18 of today's GPUs; a GPU with fewer refuses the rest.
const maxLinks = 36

func readHealth(r *reader, device nvml.Device, fabricDeadline time.Time) *Health {
	h := &Health{}
	answered := func(ok bool) bool {
		if ok {
			h.Answers++
		}
		return ok
	}
	if action, ok := want(r, "nvmlDeviceGetFieldValues", func() (Recovery, nvml.Return) { return recoveryAction(device) }); answered(ok) {
		h.Recovery = &action
	}
	if count, ok := want(r, "nvmlDeviceGetTotalEccErrors", func() (uint64, nvml.Return) {
		return device.GetTotalEccErrors(nvml.MEMORY_ERROR_TYPE_UNCORRECTED, nvml.VOLATILE_ECC)
	}); answered(ok) {
		h.Uncorrectable = count
	}
	if remap, ok := want(r, "nvmlDeviceGetRemappedRows", func() ([2]bool, nvml.Return) {
		_, _, pending, failed, code := device.GetRemappedRows()
		return [2]bool{pending, failed}, code
	}); answered(ok) {
		h.RemapPending, h.RemapFailed = remap[0], remap[1]
	} else if pending, ok := want(r, "nvmlDeviceGetRetiredPagesPendingStatus", device.GetRetiredPagesPendingStatus); answered(ok) {
		h.RemapPending = pending == nvml.FEATURE_ENABLED
	}
	if fabric, ok := want(r, "nvmlDeviceGetGpuFabricInfo", device.GetGpuFabricInfo); answered(ok) {
		if Fabric(fabric.State).Joining() {
			mode, known := want(r, "nvmlDeviceGetPersistenceMode", device.GetPersistenceMode)
			h.Persistent = !known || mode == nvml.FEATURE_ENABLED
		}
		// Without persistence mode, our own nvmlInit has just brought the GPU up.
		for ok && Fabric(fabric.State).Joining() && !h.Persistent && time.Now().Before(fabricDeadline) {
			time.Sleep(100 * time.Millisecond)
			fabric, ok = want(r, "nvmlDeviceGetGpuFabricInfo", device.GetGpuFabricInfo)
		}
		if h.Fabric = Fabric(fabric.State); h.Fabric == FabricCompleted {
			h.FabricError = int(fabric.Status)
		}
	}
	for link := range maxLinks {
		state, ok := want(r, "nvmlDeviceGetNvLinkState", func() (nvml.EnableState, nvml.Return) { return device.GetNvLinkState(link) })
		switch {
		case ok && state == nvml.FEATURE_ENABLED:
			h.LinksUp++
		case ok:
			h.LinksDown = append(h.LinksDown, link)
		}
		if !ok && !r.last.Returned(ErrNotSupported) {
			break
		}
	}
	if width, ok := want(r, "nvmlDeviceGetCurrPcieLinkWidth", device.GetCurrPcieLinkWidth); answered(ok) {
		h.Width = width
		h.MaxWidth, _ = want(r, "nvmlDeviceGetMaxPcieLinkWidth", device.GetMaxPcieLinkWidth)
	}
	reasons, ok := want(r, "nvmlDeviceGetCurrentClocksEventReasons", device.GetCurrentClocksEventReasons)
	if r.last.Of(worker.Unsupported) {
		reasons, ok = want(r, "nvmlDeviceGetCurrentClocksThrottleReasons", device.GetCurrentClocksThrottleReasons)
	}
	if answered(ok) {
		h.Slowdowns = slowdowns(reasons)
	}
	h.Unanswered = r.unanswered
	return h
}

func recoveryAction(device nvml.Device) (Recovery, nvml.Return) {
	fields := []nvml.FieldValue{{FieldId: nvml.FI_DEV_GET_GPU_RECOVERY_ACTION}}
	if code := device.GetFieldValues(fields); code != nvml.SUCCESS {
		return 0, code
	}
	return Recovery(binary.NativeEndian.Uint32(fields[0].Value[:])), nvml.Return(fields[0].NvmlReturn)
}

func slowdowns(reasons uint64) []string {
	var names []string
	if reasons&nvml.ClocksThrottleReasonHwThermalSlowdown != 0 {
		names = append(names, "heat")
	}
	if reasons&nvml.ClocksThrottleReasonHwPowerBrakeSlowdown != 0 {
		names = append(names, "the power brake")
	}
	if names == nil && reasons&nvml.ClocksThrottleReasonHwSlowdown != 0 {
		names = append(names, "heat or power draw")
	}
	return names
}
