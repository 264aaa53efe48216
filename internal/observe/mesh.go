package observe

import (
	"context"
	"slices"

	"gpuhealthd/internal/verbs"
	"gpuhealthd/internal/worker"
)

// Path is one direction between two ports that have passed their loopback.
type Path struct {
	From, To   *Port
	Unpaired   string // why it is not tried
	FamilyMix  bool   // and that reason is one that the operator should mend
	Attempt    *Attempt
	Remembered bool // the attempt is an earlier round's
	Worked     bool // earlier in this boot, as the daemon saw
	Route      verbs.Route
	Back       verbs.Route

	ends verbs.Path
}

func (p *Path) key() string { return p.From.Name + ">" + p.To.Name }

// oneSubnet reports whether the source finds the destination by ARP.
func (p *Path) oneSubnet() bool {
	return p.To.End.GID.Address.Is4() && p.From.End.GID.Subnet.Contains(p.To.End.GID.Address)
}

func (o *Observer) tryMesh(ctx context.Context, r *Round, w *worker.Worker) {
	ports := slices.DeleteFunc(slices.Clone(r.Ports), func(p *Port) bool { return !p.Works() })
	var paired []*Path
	for _, from := range ports {
		for _, to := range ports {
			if from != to {
				path := r.pair(from, to)
				path.Worked = o.History.Worked[path.key()]
				if r.Paths = append(r.Paths, path); path.Unpaired == "" {
					paired = append(paired, path)
				}
			}
		}
	}

	// A changed route is a reason to try a failed path again, so those are read first.
	readRoutes(ctx, r, w, slices.DeleteFunc(slices.Clone(paired), func(p *Path) bool { return o.fabric.failures[p.key()] == nil }))
	due := slices.DeleteFunc(paired, func(p *Path) bool { return o.fabric.holdBack(p) })
	// Ports that all ask at once overhear each other's ARP requests, which would hide that none is answered.
	if i := slices.IndexFunc(due, (*Path).oneSubnet); i >= 0 {
		o.tryPaths(ctx, r, w, due[i:i+1])
	}
	o.tryPaths(ctx, r, w, slices.DeleteFunc(slices.Clone(due), func(p *Path) bool { return p.Attempt != nil }))
	removed := func(p *Path) bool { return p.From.Removed || p.To.Removed }
	r.Paths, due = slices.DeleteFunc(r.Paths, removed), slices.DeleteFunc(due, removed)
	readRoutes(ctx, r, w, slices.DeleteFunc(slices.Clone(due), func(p *Path) bool { return !p.Attempt.OnTheWire() && !p.oneSubnet() }))
	for _, path := range due {
		o.fabric.rememberPath(path, r.Plan.Daemon)
		if byLuck := path.Route.DropsARP() || path.Back.DropsARP(); r.Plan.Daemon && path.Attempt.Fault == nil && !byLuck {
			o.History.Worked[path.key()] = true
		}
	}
}

func (o *Observer) tryPaths(ctx context.Context, r *Round, w *worker.Worker, paths []*Path) {
	ends := make([]verbs.Path, len(paths))
	for i, path := range paths {
		ends[i] = path.ends
	}
	for i, attempt := range o.exchange(ctx, r, w, ends) {
		paths[i].Attempt = attempt
	}
}

// readRoutes leaves the routes unknown if it fails: they only explain.
func readRoutes(ctx context.Context, r *Round, w *worker.Worker, paths []*Path) {
	paths = slices.DeleteFunc(paths, func(p *Path) bool { return !p.From.Info.Ethernet || p.ends.From.GID.RoCEv1 })
	if len(paths) == 0 {
		return
	}
	request := verbs.RouteRequest{Host: r.Plan.Host}
	for _, p := range paths {
		request.Paths = append(request.Paths, p.ends, verbs.Path{From: p.ends.To, To: p.ends.From})
	}
	if routes, fault := worker.Ask(ctx, w, verbs.ReadRoutes, request); fault == nil {
		r.FreeTable = routes.FreeTable
		for i, p := range paths {
			p.Route, p.Back = routes.Paths[2*i], routes.Paths[2*i+1]
		}
	}
}

// Unpaired says why two usable ports cannot share a fabric, or returns "".
func (r *Round) Unpaired(a, b *Port) string { return r.pair(a, b).Unpaired }

// pair decides whether two ports could share a fabric, and with which keys.
func (r *Round) pair(from, to *Port) *Path {
	path := &Path{From: from, To: to, ends: verbs.Path{From: from.End, To: to.End}}
	group := r.Plan.Group(from.Device, from.Number)
	switch a, b := from.End.GID, to.End.GID; {
	case from.Info.Ethernet != to.Info.Ethernet:
		path.Unpaired = "another link layer"
	case group != r.Plan.Group(to.Device, to.Number):
		path.Unpaired = "another group"
	case !from.Info.Ethernet:
		path.Unpaired = r.pairInfiniBand(path, group)
	case from.Info.Netdev.VRF != to.Info.Netdev.VRF && group < 0:
		path.Unpaired = "another VRF"
	case a.RoCEv1 != b.RoCEv1:
		path.Unpaired = "another RoCE version"
	case FamilyOf(a) != FamilyOf(b):
		path.Unpaired, path.FamilyMix = "another address family", true
	case a.Address == b.Address:
		path.Unpaired = "the same address"
	}
	return path
}

// pairInfiniBand errs towards not sending: fabrics reuse LIDs, so a packet for another's LID reaches a stranger.
func (r *Round) pairInfiniBand(path *Path, group int) string {
	from, to := path.From, path.To
	switch {
	case !sameSubnet(from, to), from.End.LID == to.End.LID:
		return "another fabric"
	case group >= 0:
	case likelyManagement(from) || likelyManagement(to):
		return "perhaps an NVSwitch management port"
	case r.reusesLIDs(from):
		return "perhaps another fabric, as two ports have one LID; name the fabrics with --rdma-groups"
	}
	for i, a := range from.Info.PKeys {
		for j, b := range to.Info.PKeys {
			if a|fullMember == b|fullMember && FullMember(a|b) {
				path.ends.From.PKeyIndex, path.ends.To.PKeyIndex = i, j
				return ""
			}
		}
	}
	return "no partition in common"
}

// reusesLIDs reports whether what looks like the port's subnet is several. Then any two of its ports may be apart.
func (r *Round) reusesLIDs(p *Port) bool {
	seen := map[uint16]bool{}
	for _, other := range r.Ports {
		if other.Usable && sameSubnet(p, other) && !likelyManagement(other) && r.Plan.Group(other.Device, other.Number) < 0 {
			if seen[other.End.LID] {
				return true
			}
			seen[other.End.LID] = true
		}
	}
	return false
}

func likelyManagement(p *Port) bool {
	return p.MaybeManagement && p.Adapter.Functions >= bridgeFunctions
}

func sameSubnet(a, b *Port) bool {
	return !b.Info.Ethernet && a.Info.SMLID == b.Info.SMLID && subnetPrefix(a) == subnetPrefix(b)
}

func subnetPrefix(p *Port) [8]byte {
	gid := p.End.GID.Address.As16()
	return [8]byte(gid[:8])
}
