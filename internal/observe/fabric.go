package observe

import (
	"maps"
	"path"
	"slices"

	"gpuhealthd/internal/verbs"
)

// fabricMemory is what rounds remember of ports and paths, and a restart forgets.
type fabricMemory struct {
	vpd       map[string]verbs.VPD // by device
	counters  map[string]*counters // by port
	disturbed map[string]int       // ports on which an attempt of ours failed, and for how many readings that counts
	failures  map[string]*failure  // by path
}

func (m *fabricMemory) request(r *Round, device string) verbs.DeviceRequest {
	request := verbs.DeviceRequest{Host: r.Plan.Host, Name: device, ReadVPD: m.vpd[device] == verbs.VPDNotRead}
	if !r.Plan.Daemon {
		return request
	}
	request.Counters = slices.Collect(maps.Keys(watchedCounters))
	// A read that fails on a restricted function fills the kernel log, so it is not made again.
	for _, c := range m.counters {
		if c.device == device && c.values != nil {
			request.Counters = slices.Collect(maps.Keys(c.values))
		}
	}
	return request
}

func (m *fabricMemory) rememberVPD(d *verbs.Device) {
	if d.VPD == verbs.VPDNotRead {
		d.VPD = m.vpd[d.Name]
	} else {
		set(&m.vpd, d.Name, d.VPD)
	}
}

func set[V any](m *map[string]V, key string, value V) {
	if *m == nil {
		*m = map[string]V{}
	}
	(*m)[key] = value
}

const linkDowned = "counters/link_downed"

// watchedCounters says how large a rise between two readings matters, and whether a failed attempt of ours can cause one.
var watchedCounters = map[string]struct {
	least int64
	ours  bool
}{
	linkDowned:                                 {least: 1},
	"counters/symbol_error":                    {least: 10}, // InfiniBand allows about two a minute
	"counters/link_error_recovery":             {least: 1},
	"counters/local_link_integrity_errors":     {least: 1},
	"counters/excessive_buffer_overrun_errors": {least: 1},
	"counters/port_rcv_errors":                 {least: 1, ours: true},
	"hw_counters/local_ack_timeout_err":        {least: 1, ours: true},
}

// riseReadings is how long a rise stays on show: five minutes at the default interval.
const riseReadings = 10

// Rises is how a port's counters have grown over the last few readings.
type Rises struct {
	Errors map[string]int64
	Flaps  int64
}

type counters struct {
	device     string
	values     map[string]int64
	linkLosses int64
	up         bool
	recent     []Rises
}

// disturb covers two readings, as the kernel caches some counters.
func (m *fabricMemory) disturb(ports ...string) {
	for _, port := range ports {
		set(&m.disturbed, port, 2)
	}
}

func (m *fabricMemory) compareCounters(ports []*Port) {
	previous := m.counters
	m.counters = nil
	for _, p := range ports {
		c := previous[p.Name]
		if c == nil {
			c = &counters{device: p.Device}
		}
		set(&m.counters, p.Name, c)
		if p.Info == nil || !p.Info.Up() {
			c.up = false
			m.forgetPaths(p.Name)
			continue
		}
		// An outage that we saw has been reported as one, and errors come with it.
		if c.up {
			c.recent = append(c.recent[max(len(c.recent)-riseReadings+1, 0):], c.rises(p.Info, m.disturbed[p.Name] > 0))
		}
		c.up, c.values, c.linkLosses = true, p.Info.Counters, p.Info.Netdev.LinkLosses
		for _, rises := range c.recent {
			p.Rises.Flaps += rises.Flaps
			for name, rise := range rises.Errors {
				set(&p.Rises.Errors, name, p.Rises.Errors[name]+rise)
			}
		}
	}
	for port := range m.disturbed {
		if m.disturbed[port]--; m.disturbed[port] == 0 {
			delete(m.disturbed, port)
		}
	}
}

// rises ignores a fall, which is a reset.
func (c *counters) rises(now *verbs.Port, disturbed bool) Rises {
	rises := Rises{Flaps: max(now.Netdev.LinkLosses-c.linkLosses, 0)}
	for name, value := range now.Counters {
		before, known := c.values[name]
		switch rule, rise := watchedCounters[name], value-before; {
		case !known || rise < rule.least || rule.ours && disturbed:
		case name == linkDowned:
			rises.Flaps = max(rises.Flaps, rise)
		default:
			set(&rises.Errors, path.Base(name), rise)
		}
	}
	return rises
}
