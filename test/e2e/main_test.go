// Package e2e tests the shipped binary as its users run it, on simulated nodes.
package e2e

import (
	"testing"

	"gpuhealthd/test/node"
)

func TestMain(m *testing.M) { node.Main(m) }
