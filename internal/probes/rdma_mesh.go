package probes

import (
	"fmt"
	"slices"
	"strings"

	"gpuhealthd/internal/health"
	"gpuhealthd/internal/observe"
	"gpuhealthd/internal/plan"
	"gpuhealthd/internal/text"
	"gpuhealthd/internal/worker"
)

func judgeMesh(r *observe.Round) []health.Result {
	if r.Plan.Mesh == plan.MeshOff {
		return []health.Result{newResult(health.Node, 0, nil, skip("--rdma-mesh is off"))}
	}
	diagnosis := diagnose(r)
	findings, peers := map[*observe.Port][]health.Finding{}, map[*observe.Port][]health.Peer{}
	for _, path := range r.Paths {
		peer := health.Peer{Target: path.To.Name, State: health.PeerOK}
		blamed, f := judgePath(r, path, diagnosis, &peer)
		peers[path.From] = append(peers[path.From], peer)
		if blamed != nil {
			findings[blamed] = append(findings[blamed], f)
		}
	}
	var results []health.Result
	for _, p := range r.Ports {
		if !p.Works() {
			results = append(results, newResult(p.Name, 0, nil, notWorking(r, health.RDMAMesh, p)))
			continue
		}
		if p.Removed {
			results = append(results, newResult(p.Name, r.MeshTook, nil, portRemoved()))
			continue
		}
		working := len(slices.DeleteFunc(slices.Clone(peers[p]), func(peer health.Peer) bool { return peer.State != health.PeerOK }))
		f := pass("checked exchanges with %s", text.Count(working, "other port"))
		if working == 0 {
			f = skip("no other port to pair it with")
		}
		results = append(results, newResult(p.Name, r.MeshTook, health.Evidence{"peers": append([]health.Peer{}, peers[p]...)}, append(findings[p], f)...))
	}
	return results
}

const workedEarlier = "; paths that worked earlier in this boot are among them"

// judgePath fills in the matrix's cell, and returns the port whose result gets a finding, if any.
func judgePath(r *observe.Round, path *observe.Path, d diagnosis, peer *health.Peer) (*observe.Port, health.Finding) {
	required := r.Plan.Mesh == plan.MeshRequire && !path.From.MaybeManagement && !path.To.MaybeManagement
	if path.Unpaired != "" {
		peer.State, peer.Detail = health.PeerUnpaired, path.Unpaired
		// A port with no address at all is usually just unused.
		unconfigured := observe.FamilyOf(path.From.End.GID) == observe.LinkLocal || observe.FamilyOf(path.To.End.GID) == observe.LinkLocal
		if !path.FamilyMix || unconfigured && !required && !path.Worked {
			return nil, health.Finding{}
		}
		f := familyMix(r)
		if peer.Code = f.Code; path.Worked {
			peer.State, f.Summary = health.PeerFailed, f.Summary+workedEarlier
		}
		return path.From, failIf(required || path.Worked, f)
	}
	fault := path.Attempt.Fault
	if fault == nil {
		return nil, health.Finding{}
	}
	peer.State, peer.Detail = health.PeerFailed, fault.Error()
	if path.Remembered {
		peer.Detail += " (in an earlier round)"
	}
	if path.Attempt.OnTheWire() {
		f := d.findings[d.causes[path]]
		peer.Code = f.Code
		if path.Worked {
			f.Summary += workedEarlier
		}
		return path.From, failIf(required || path.Worked, f)
	}
	f, blamed := explainVerbs(r, fault), path.From
	if fault.Target == path.To.Device && fault.Target != path.From.Device && !fault.Of(worker.WrongData) && !fault.Of(worker.Ours) {
		blamed = path.To
	}
	if peer.Code = f.Code; blamed != path.From || fault.Of(worker.Ours) {
		peer.State = health.PeerUntested
	}
	return blamed, f
}

func familyMix(r *observe.Round) health.Finding {
	var parts []string
	for _, family := range []observe.Family{observe.IPv4, observe.IPv6, observe.LinkLocal} {
		var names []string
		for _, p := range r.Ports {
			if p.Works() && p.Info.Ethernet && observe.FamilyOf(p.End.GID) == family {
				names = append(names, p.Name)
			}
		}
		if len(names) > 0 {
			parts = append(parts, fmt.Sprintf("%s on %s", family, text.List(names, 8)))
		}
	}
	return fail(health.RDMAFamilyMix, "queue pairs cannot connect across address families (EINVAL): "+strings.Join(parts, "; "),
		"Give every rail an address of one family (ip address add <address>/<length> dev <device>), or leave the odd ports out of the launch "+
			"with MC_TE_FILTERS or NCCL_IB_HCA.\n"+avoidPaths)
}
