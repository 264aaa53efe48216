package observe

import (
	"gpuhealthd/internal/cuda"
	"gpuhealthd/internal/verbs"
	"gpuhealthd/internal/worker"
)

// Direct is the RDMA exchange on a GPU's memory.
type Direct struct {
	Port  string // empty if no port works
	Way   string // empty if the adapter cannot get at the memory
	Fault *worker.Fault
}

func (k *rank) tryGPUDirect() {
	h := k.round.Plan.Host
	var nearest *Port
	best := -1
	for _, port := range k.round.Ports {
		if port.Works() {
			if closeness := h.Closeness(k.device.GPU.PCI, port.Adapter.PCI); closeness > best {
				nearest, best = port, closeness
			}
		}
	}
	if nearest == nil {
		return
	}
	if k.Direct.Port = nearest.Name; !k.GPUDirect || !k.DMABuf && !h.HasPeermem() {
		return
	}
	if k.Direct.Fault = k.worker.Stuck(nearest.Device); k.Direct.Fault == nil {
		path := verbs.Path{From: nearest.End, To: nearest.End, Patience: patience(k.round)}
		k.Direct.Way, k.Direct.Fault = step(k, cuda.GPUDirect, cuda.DirectRequest{Path: path, Peermem: h.HasPeermem()})
	}
}
