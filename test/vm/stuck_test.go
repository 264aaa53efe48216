package vm

import "testing"

func TestStuck(t *testing.T) {
	boot(t, Machine{Package: "stuck"})
}
