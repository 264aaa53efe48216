package verbs

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"syscall"

	"gpuhealthd/csrc/libibverbs"
	"gpuhealthd/internal/host"
	"gpuhealthd/internal/worker"
)

// DeviceRequest asks about one device.
type DeviceRequest struct {
	Host     host.Host
	Name     string
	Counters []string // the files to read below each port
	ReadVPD  bool     // slow, and it never changes
}

// Device is an adapter's PCI function, or a software device.
type Device struct {
	Name      string
	RC        bool // of the InfiniBand transport, as RoCE is too
	IWARP     bool
	PCI       string
	Model     string // equal for adapters that should run at one rate
	Parent    string // of a virtual function: the RDMA device of its physical function, if it has one here
	Functions int    // of its PCI device
	VPD       VPD
	Ports     []Port
}

// Port is one of a device's ports.
type Port struct {
	libibverbs.PortAttributes
	Device   string
	Number   int
	Rate     float64 // Gb/s; 0 if not known
	GIDs     []GID
	PKeys    []uint16
	Netdev   Netdev           // of an Ethernet port
	Counters map[string]int64 // without those that could not be read
}

// Name is the port's target.
func (p *Port) Name() string { return PortName(p.Device, p.Number) }

// PortName writes "mlx5_0:1".
func PortName(device string, number int) string { return device + ":" + strconv.Itoa(number) }

// Up reports whether the port can carry traffic.
func (p *Port) Up() bool { return p.State == libibverbs.Active || p.State == libibverbs.ActiveDefer }

// GID is a filled slot of a port's table.
type GID struct {
	Index   int
	Address netip.Addr
	Subnet  netip.Prefix // if known
	RoCEv1  bool
	Netdev  string
	Ifindex int
	Foreign bool // its network device is in another namespace
}

// maxPKeys bounds the search of a P_Key table, which has 128 slots on mlx5.
const maxPKeys = 128

func readDevices(requests []DeviceRequest, emit func(worker.Answer[Device])) error {
	if _, err := deviceList(); err != nil {
		return err
	}
	addresses := sync.OnceValue(readAddresses)
	inParallel(len(requests), 32, func(i int) {
		device, err := readDevice(requests[i], addresses)
		emit(worker.Answer[Device]{Index: i, Value: device, Final: true, Fault: worker.AsFault(err)})
	})
	return nil
}

func inParallel(count, limit int, f func(int)) {
	var running sync.WaitGroup
	next := make(chan int)
	for range min(count, limit) {
		running.Go(func() {
			for i := range next {
				f(i)
			}
		})
	}
	for i := range count {
		next <- i
	}
	close(next)
	running.Wait()
}

func readDevice(request DeviceRequest, addresses func() linkAddresses) (d Device, err error) {
	d.Name = request.Name
	found, err := findDevice(request.Name)
	if err != nil {
		return d, err
	}
	d.RC, d.IWARP = found.InfiniBand, found.IWARP
	if d.RC {
		context, err := found.Open()
		if err != nil {
			return d, err
		}
		d.Ports, err = queryPorts(context, d.Name, request.Host)
		if err = cmp.Or(err, context.Close()); err != nil {
			return d, err
		}
	}
	known := addresses()
	read("sysfs", d.Name, func() { d.readSysfs(request, known) })
	return d, nil
}

func queryPorts(context libibverbs.Context, device string, h host.Host) ([]Port, error) {
	count, err := context.PortCount()
	if err != nil {
		return nil, err
	}
	ports := make([]Port, count)
	slots := 0
	for i := range ports {
		p := &ports[i]
		p.Device, p.Number = device, i+1
		if p.PortAttributes, err = context.Port(p.Number); err != nil {
			return nil, err
		}
		slots += p.GIDSlots
		if p.Ethernet || !p.Up() {
			continue
		}
		for index := range min(p.PKeySlots, maxPKeys) {
			key, err := context.PKey(p.Number, index)
			if err != nil {
				return nil, err
			}
			p.PKeys = append(p.PKeys, key)
		}
		for len(p.PKeys) > 0 && p.PKeys[len(p.PKeys)-1] == 0 {
			p.PKeys = p.PKeys[:len(p.PKeys)-1]
		}
	}
	if slots <= 0 {
		return ports, nil
	}
	gids, err := context.GIDs(slots)
	// Before rdma-core 32 there is no such call, and on an old kernel one GID of another namespace fails it.
	if fault := worker.AsFault(err); fault.Of(worker.Unsupported) || fault.Returned(int(syscall.ENODEV)) {
		read("sysfs", device, func() { gids = readGIDs(h, ports) })
		if len(gids) > 0 {
			err = nil
		}
	}
	if err != nil {
		return nil, err
	}
	slices.SortFunc(gids, func(a, b libibverbs.GID) int { return a.Index - b.Index })
	for _, gid := range gids {
		if gid.Port >= 1 && gid.Port <= count {
			p := &ports[gid.Port-1]
			p.GIDs = append(p.GIDs, GID{Index: gid.Index, Address: gid.Address, RoCEv1: gid.RoCEv1, Ifindex: gid.Ifindex})
		}
	}
	return ports, nil
}
