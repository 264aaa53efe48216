package probes

import (
	"net/netip"
	"syscall"
	"testing"

	"gpuhealthd/internal/health"
	"gpuhealthd/internal/observe"
	"gpuhealthd/internal/verbs"
	"gpuhealthd/internal/worker"
)

// The virtual machine raises each of these causes; here are the settings on either side of the line.
func TestCauseOfAFailedPath(t *testing.T) {
	attempt := func(stage verbs.Stage, kind worker.Kind, code int) *observe.Attempt {
		return &observe.Attempt{Attempt: verbs.Attempt{Stage: stage}, Fault: &worker.Fault{Kind: kind, Code: code}}
	}
	timedOut, refused := attempt(verbs.Connect, worker.Error, int(syscall.ETIMEDOUT)), attempt(verbs.Connect, worker.Error, int(syscall.EINVAL))
	lost := attempt(verbs.SmallPackets, worker.Completion, 12)
	onLink := func(arp verbs.ARP) verbs.Route {
		return verbs.Route{Known: true, Found: true, OnLinkIPv4: true, ARP: arp}
	}
	missing, routed := verbs.Route{Known: true}, verbs.Route{Known: true, Found: true, Gateway: netip.MustParseAddr("10.0.0.1")}
	silent := routed
	silent.GatewaySilent = true
	answers := onLink(verbs.ARP{AcceptLocal: true, RPFilter: 2, Ignore: 1})

	for name, c := range map[string]struct {
		attempt     *observe.Attempt
		there, back verbs.Route
		want        health.Code
	}{
		"no route":                     {timedOut, missing, routed, health.RDMANoRoute},
		"no route back":                {lost, routed, missing, health.RDMANoRoute},
		"routes that we could not ask": {timedOut, verbs.Route{}, verbs.Route{}, health.RDMAPathFailed},
		"an error that is no timeout":  {refused, missing, missing, health.RDMAPathFailed},
		"a silent gateway":             {timedOut, routed, silent, health.RDMAGateway},
		"a gateway that answers":       {lost, routed, routed, health.RDMAPathFailed},
		"no accept_local":              {timedOut, onLink(verbs.ARP{}), answers, health.RDMAARPDropped},
		"a strict rp_filter":           {timedOut, answers, onLink(verbs.ARP{AcceptLocal: true, RPFilter: 1}), health.RDMAARPDropped},
		"arp_ignore 2":                 {timedOut, onLink(verbs.ARP{AcceptLocal: true, Ignore: 2}), answers, health.RDMAARPDropped},
		"ARP that is answered":         {timedOut, answers, answers, health.RDMAPathFailed},
		"full packets are lost":        {attempt(verbs.FullPackets, worker.NoAnswer, 0), routed, routed, health.RDMAPathMTU},
		"full packets are refused":     {attempt(verbs.FullPackets, worker.Completion, 10), routed, routed, health.RDMAPathFailed},
	} {
		path := &observe.Path{From: &observe.Port{}, To: &observe.Port{}, Attempt: c.attempt, Route: c.there, Back: c.back}
		if got, _ := causeOf(path, nil); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}
