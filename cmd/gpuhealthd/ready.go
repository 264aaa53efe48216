package main

import (
	"cmp"
	"context"
	"time"

	"gpuhealthd/internal/config"
	"gpuhealthd/internal/daemon"
)

func ready(ctx context.Context, c *config.Config) int {
	if err := daemon.FollowReadiness(ctx, string(c.Socket), cmp.Or(time.Duration(c.Wait), 2*time.Minute)); err != nil {
		return complain(exitUnhealthy, err)
	}
	return 0
}
