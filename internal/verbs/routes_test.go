package verbs

import (
	"testing"

	"github.com/vishvananda/netlink"
)

func TestFreeTable(t *testing.T) {
	for _, c := range []struct {
		used        []int
		ports, want int
	}{
		{[]int{255, 254, 253}, 8, 100},
		{[]int{108}, 8, 100},
		{[]int{107}, 8, 200},
		{[]int{100}, 64, 300}, // 252 to 255 are the kernel's
	} {
		var rules []netlink.Rule
		for _, table := range c.used {
			rules = append(rules, netlink.Rule{Table: table})
		}
		if got := freeTable(rules, c.ports); got != c.want {
			t.Errorf("%d ports beside the tables %v start at %d, want %d", c.ports, c.used, got, c.want)
		}
	}
}
