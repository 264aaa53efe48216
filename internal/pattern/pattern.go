// Package pattern makes and checks the payloads that probes move.
package pattern

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
)

// Random returns bytes that no earlier transfer can have left behind.
func Random(size int) []byte {
	source := rand.NewPCG(rand.Uint64(), rand.Uint64())
	data := make([]byte, 0, size+8)
	for len(data) < size {
		data = binary.LittleEndian.AppendUint64(data, source.Uint64())
	}
	return data[:size]
}

// Compare says how got differs from want, which is as long, or returns "".
func Compare(got, want []byte) string {
	if bytes.Equal(got, want) {
		return ""
	}
	count, first := 0, -1
	for i := range want {
		if got[i] != want[i] {
			if count++; first < 0 {
				first = i
			}
		}
	}
	return fmt.Sprintf("left %d of %d bytes wrong, the first at offset %d", count, len(want), first)
}
