package observe

import (
	"fmt"
	"maps"
)

// failure is a path's last attempt. Each failed one raises error counters, and on
// InfiniBand may reach a stranger, so it is not simply repeated.
type failure struct {
	attempt    *Attempt
	ports      [2]string
	silent     [2]bool // the gateways, there and back
	conditions string
	count      int
	skipped    int
}

// maxSkips is the most rounds between two tries of a path that used to work.
const maxSkips = 7

// conditions changes when there is reason to hope for another outcome.
func conditions(p *Path) string {
	route, back := p.Route, p.Back
	route.GatewaySilent, back.GatewaySilent = false, false // the neighbour table forgets by itself
	port := func(p *Port) string {
		return fmt.Sprint(p.Info.SMLID, p.Info.Netdev.LinkLosses, p.Info.Counters[linkDowned])
	}
	return fmt.Sprint(p.ends.From, p.ends.To, port(p.From), port(p.To), route, back)
}

// holdBack gives a path its last attempt again, unless it is due for a new one.
func (m *fabricMemory) holdBack(p *Path) bool {
	f := m.failures[p.key()]
	if f == nil || f.conditions != conditions(p) {
		delete(m.failures, p.key())
		return false
	}
	if p.Worked && f.skipped >= min(1<<min(f.count-1, maxSkips)-1, maxSkips) {
		return false
	}
	f.skipped++
	p.Attempt, p.Remembered = f.attempt, true
	p.Route.GatewaySilent, p.Back.GatewaySilent = f.silent[0], f.silent[1]
	return true
}

// rememberPath leaves a repeated gate free to try RoCE again.
func (m *fabricMemory) rememberPath(p *Path, daemon bool) {
	if !p.Attempt.OnTheWire() || !daemon && p.From.Info.Ethernet {
		delete(m.failures, p.key())
		return
	}
	f := &failure{
		attempt: p.Attempt, conditions: conditions(p), count: 1,
		ports: [2]string{p.From.Name, p.To.Name}, silent: [2]bool{p.Route.GatewaySilent, p.Back.GatewaySilent},
	}
	if last := m.failures[p.key()]; last != nil {
		f.count += last.count
	}
	set(&m.failures, p.key(), f)
}

// forgetPaths is for a port that is not working: when it is back, its paths deserve a new try.
func (m *fabricMemory) forgetPaths(port string) {
	maps.DeleteFunc(m.failures, func(_ string, f *failure) bool { return f.ports[0] == port || f.ports[1] == port })
}
