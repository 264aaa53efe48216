package observe

import (
	"context"
	"maps"
	"slices"
	"sync"
	"syscall"

	"gpuhealthd/internal/health"
	"gpuhealthd/internal/history"
	"gpuhealthd/internal/host"
	"gpuhealthd/internal/text"
	"gpuhealthd/internal/verbs"
	"gpuhealthd/internal/worker"
)

// Port is an RDMA port that is to be probed, or ought to be there.
type Port struct {
	Name   string
	Device string
	Number int
	Named  bool
	WasUp  bool // earlier in this boot, as the daemon saw

	// The first of these that is set says why the port goes no further.
	Missing     bool
	NoAccess    bool
	Fault       *worker.Fault
	Unsupported string

	Adapter verbs.Device
	Info    *verbs.Port
	Address
	MaybeManagement bool // of the NVSwitches, where an exchange may fail on a sound node
	Rises           Rises
	Loopback        *Attempt
	Removed         bool // while it was being probed
}

// Works reports whether the port has passed its loopback in this round.
func (p *Port) Works() bool { return p.Loopback != nil && p.Loopback.Fault == nil }

func (o *Observer) findPorts(ctx context.Context, r *Round, w *worker.Worker) {
	h := r.Plan.Host
	r.DeviceNodes = host.Exists(h.Root("/dev/infiniband"))
	if r.VerbsFault = w.Stuck(health.Node); r.VerbsFault == nil {
		r.Listed, r.VerbsFault = worker.Ask(ctx, w, verbs.List, h)
	}
	if r.VerbsFault != nil && !r.VerbsAbsent() {
		return
	}
	var requests []verbs.DeviceRequest
	var listed []verbs.Listed
	for _, l := range r.Listed {
		wanted := false
		for number := 1; number <= l.Ports; number++ {
			wanted = wanted || r.Plan.WantsPort(l.Name, number)
		}
		if l.Openable && wanted {
			listed, requests = append(listed, l), append(requests, o.fabric.request(r, l.Name))
		}
	}
	gpus := sync.OnceValue(h.NVIDIAGPUs) // it walks the whole PCI bus
	for i, answer := range worker.Each(ctx, w, verbs.ReadDevices, requests, func(d verbs.DeviceRequest) []string { return []string{d.Name} }) {
		answer.Value.Name = listed[i].Name
		o.fabric.rememberVPD(&answer.Value)
		r.addPorts(answer.Value, listed[i].Ports, answer.Fault, gpus)
	}
	for _, named := range r.Plan.NamedPorts {
		if !slices.ContainsFunc(r.Ports, func(p *Port) bool { return named.Covers(p.Device, p.Number) }) {
			r.addAbsent(named.Device, max(named.Number, 1))
		}
	}
	if r.Plan.Daemon {
		o.rememberPorts(r)
	}
	slices.SortFunc(r.Ports, func(a, b *Port) int { return text.Compare(a.Name, b.Name) })
}

// noteRemovals looks whether a device has gone under the attempts that failed, as its errors would mislead.
func noteRemovals(ctx context.Context, r *Round, w *worker.Worker, attempts []*Attempt) {
	if !slices.ContainsFunc(attempts, func(a *Attempt) bool { return a.Fault != nil }) {
		return
	}
	devices, fault := worker.Ask(ctx, w, verbs.StillThere, r.Plan.Host)
	for _, p := range r.Ports {
		wasThere := slices.ContainsFunc(r.Listed, func(l verbs.Listed) bool { return l.Name == p.Device && l.InSysfs })
		if fault == nil && wasThere && !slices.Contains(devices, p.Device) {
			p.Removed = true
		}
	}
}

// VerbsAbsent reports whether the fault only says that verbs are not to be had here.
func (r *RDMA) VerbsAbsent() bool {
	f := r.VerbsFault
	return f.Of(worker.NoLibrary) || f.Returned(int(syscall.ENOSYS)) || denied(f)
}

func denied(f *worker.Fault) bool {
	return f.Returned(int(syscall.EPERM)) || f.Returned(int(syscall.EACCES))
}

func (r *Round) newPort(device string, number int) *Port {
	return &Port{Name: text.Clean(verbs.PortName(device, number), 72), Device: device, Number: number, Named: r.Plan.NamesPort(device, number)}
}

func (r *Round) addAbsent(device string, number int) {
	if !r.Plan.WantsPort(device, number) {
		return
	}
	p := r.newPort(device, number)
	p.NoAccess = slices.ContainsFunc(r.Listed, func(l verbs.Listed) bool { return l.Name == device && !l.Openable && number <= l.Ports })
	p.Missing = !p.NoAccess
	r.Ports = append(r.Ports, p)
}

func (r *Round) addPorts(adapter verbs.Device, listedPorts int, fault *worker.Fault, gpus func() []host.PCIGPU) {
	if len(adapter.Ports) > 0 {
		listedPorts = len(adapter.Ports)
	}
	for number := 1; number <= listedPorts; number++ {
		p := r.newPort(adapter.Name, number)
		p.Adapter = adapter
		switch {
		case !r.Plan.WantsPort(p.Device, number):
			continue
		case denied(fault) && fault.Call == "ibv_open_device":
			p.NoAccess, p.Fault = true, fault
		case fault.Of(worker.Unsupported):
			p.Unsupported = "this libibverbs is older than rdma-core 32"
		case fault != nil:
			p.Fault = fault
		case adapter.IWARP:
			p.Unsupported = "it is an iWARP device, whose queue pairs are connected another way"
		case !adapter.RC || number > len(adapter.Ports):
			p.Unsupported = "it has no RC queue pairs, as on EFA"
		default:
			p.Info = &adapter.Ports[number-1]
			if p.Unsupported = r.whyUnsupported(p); p.Unsupported == representor && !p.Named {
				continue // there can be hundreds
			}
			if p.Unsupported == "" {
				p.Address = chooseAddress(p.Info, r.Plan.Pins)
				p.MaybeManagement = !p.Named && adapter.VPD == verbs.VPDUnreadable && !p.Info.Ethernet && mayHaveManagementPorts(adapter, gpus)
			}
		}
		r.Ports = append(r.Ports, p)
	}
}

const representor = "it has no GID table, as a representor has none"

func (r *Round) whyUnsupported(p *Port) string {
	ownAddress := slices.ContainsFunc(p.Info.GIDs, func(g verbs.GID) bool { return p.Info.Ethernet && !g.Foreign && !g.Address.IsLinkLocalUnicast() })
	// A pod sees the physical function in sysfs too, but cannot open it.
	onHost := slices.ContainsFunc(r.Listed, func(l verbs.Listed) bool { return l.Name == p.Adapter.Parent && l.Openable })
	switch {
	case p.Info.GIDSlots == 0, p.Info.Ethernet && len(p.Info.GIDs) == 0 && (p.Info.Up() && !p.Named || len(p.Adapter.Ports) > 2):
		return representor
	case p.Named:
		return ""
	case p.Adapter.VPD == verbs.VPDManagement:
		return "it manages the NVSwitches and is on no fabric"
	case onHost && !ownAddress:
		return "it is a virtual function that this host keeps for pods or guests"
	}
	return ""
}

// hgxBlackwell holds the PCI device ids of the B100, B200 and B300 modules.
var hgxBlackwell = []int64{0x2901, 0x2909, 0x2920, 0x29bc, 0x3182}

// bridgeFunctions is how many PCI functions the adapter that leads to the NVSwitches has.
const bridgeFunctions = 4

// mayHaveManagementPorts knows HGX B200 and B300 by their GPUs, or by that adapter.
func mayHaveManagementPorts(adapter verbs.Device, gpus func() []host.PCIGPU) bool {
	return adapter.Functions >= bridgeFunctions ||
		slices.ContainsFunc(gpus(), func(gpu host.PCIGPU) bool { return slices.Contains(hgxBlackwell, gpu.Device) })
}

// rememberPorts adds the ports that were up and are gone, and notes those that are up.
func (o *Observer) rememberPorts(r *Round) {
	known := o.History.Ports
	// udev renames devices, and a bond replaces its members' with one of its own.
	maps.DeleteFunc(known, func(name string, past *history.Port) bool {
		return past.PCI != "" && !slices.ContainsFunc(r.Listed, func(l verbs.Listed) bool { return l.Name == past.Device }) &&
			slices.ContainsFunc(r.Ports, func(p *Port) bool {
				return known[p.Name] == nil && host.PCISlot(p.Adapter.PCI) == host.PCISlot(past.PCI)
			})
	})
	for name, past := range known {
		if !slices.ContainsFunc(r.Ports, func(p *Port) bool { return p.Name == name }) {
			r.addAbsent(past.Device, past.Number)
		}
	}
	for _, p := range r.Ports {
		if p.Usable && p.Adapter.Parent == "" && !p.MaybeManagement {
			known[p.Name] = &history.Port{Device: p.Device, Number: p.Number, PCI: p.Adapter.PCI}
		}
		p.WasUp = known[p.Name] != nil
	}
	o.fabric.compareCounters(r.Ports)
}
