package daemon

import (
	"testing"
	"time"

	"gpuhealthd/internal/config"
	"gpuhealthd/internal/health"
	"gpuhealthd/internal/plan"
)

// One moment of readiness is enough for systemd to start the workloads.
func TestNodeIsNotReadyBetweenTwoFaults(t *testing.T) {
	now := time.Now()
	var s schedule
	s.setPlan(&plan.Plan{Config: &config.Config{}, Probes: []string{health.Driver, health.CUDAContext}}, now)
	for i, round := range []struct {
		driver, cuda health.Status
		want         health.Verdict
	}{
		{health.Fail, health.Skip, health.Undetermined},
		{health.Fail, health.Skip, health.Unhealthy},
		{health.Pass, health.Fail, health.Undetermined},
		{health.Pass, health.Fail, health.Unhealthy},
		{health.Pass, health.Pass, health.Healthy},
		{health.Pass, health.Fail, health.Healthy}, // a ready node does get its second try
		{health.Pass, health.Fail, health.Unhealthy},
	} {
		now = now.Add(time.Second)
		s.record(&health.Report{
			Probes: []health.Run{{Probe: health.Driver}, {Probe: health.CUDAContext}},
			Results: []health.Result{
				{Probe: health.Driver, Target: "gpu0", Finding: health.Finding{Status: round.driver}},
				{Probe: health.CUDAContext, Target: "gpu0", Finding: health.Finding{Status: round.cuda}},
			},
		}, now)
		if got := s.report(now).Verdict; got != round.want {
			t.Errorf("after round %d the node is %s, want %s", i, got, round.want)
		}
	}
}
