package engine

import (
	"maps"
	"slices"
	"testing"
	"time"

	"gpuhealthd/internal/config"
	"gpuhealthd/internal/health"
	"gpuhealthd/internal/history"
	"gpuhealthd/internal/observe"
	"gpuhealthd/internal/plan"
	"gpuhealthd/internal/probes"
)

func TestEveryProbeIsInTheTable(t *testing.T) {
	if got, want := slices.Sorted(maps.Keys(probes.Table)), slices.Sorted(slices.Values(health.Probes)); !slices.Equal(got, want) {
		t.Errorf("the table has %v, and the names are %v", got, want)
	}
}

func TestBootIsExcusedOnlyEarlyAndOnlyOnce(t *testing.T) {
	past := history.New("")
	p := &plan.Plan{Config: &config.Config{BootGrace: config.Duration(3 * time.Minute)}}
	for i, c := range []struct {
		uptime time.Duration
		probe  string
		status health.Status
		code   health.Code
		want   health.Status
	}{
		{time.Minute, health.Driver, health.Fail, health.DriverNotLoaded, health.Unknown},
		{2 * time.Minute, health.Driver, health.Fail, health.DriverNotLoaded, health.Unknown},
		{3 * time.Minute, health.Driver, health.Fail, health.DriverNotLoaded, health.Fail},
		{time.Minute, health.CUDAContext, health.Fail, health.CUDACrash, health.Fail},
		{time.Minute, health.RDMAPort, health.Skip, "", health.Skip},
		{time.Minute, health.RDMAPort, health.Fail, health.RDMAPortDown, health.Unknown},
		{time.Minute, health.RDMAPort, health.Pass, "", health.Pass},
		{time.Minute, health.RDMAPort, health.Fail, health.RDMAPortDown, health.Fail},
	} {
		results := []health.Result{{Probe: c.probe, Finding: health.Finding{Status: c.status, Code: c.code}}}
		excuseBoot(&observe.Round{Plan: p, Now: c.uptime}, past, results)
		if got := results[0]; got.Status != c.want || (got.Code == health.NodeStarting) != (c.want == health.Unknown) {
			t.Errorf("step %d: got %s %s, want %s", i, got.Status, got.Code, c.want)
		}
	}
}
