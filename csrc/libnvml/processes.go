// Package libnvml binds the one NVML call that go-nvml cannot make safely on every driver.
package libnvml

/*
typedef struct {
	unsigned pid;
	unsigned long long usedGpuMemory;
} nvmlProcessInfo_v1_t;

static int call_processes(void *function, void *device, unsigned *count, nvmlProcessInfo_v1_t *processes)
{
	return ((int (*)(void *, unsigned *, nvmlProcessInfo_v1_t *))function)(device, count, processes);
}
*/
import "C"

import (
	"reflect"
	"unsafe"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// FirstVersionProcesses calls the unversioned nvmlDeviceGet...RunningProcesses at function.
// go-nvml always takes the newest version that a driver has.
func FirstVersionProcesses(function unsafe.Pointer, device nvml.Device) ([]nvml.ProcessInfo, nvml.Return) {
	handle := reflect.ValueOf(device).FieldByName("Handle").UnsafePointer()
	for room := 64; ; room *= 2 {
		records, count := make([]C.nvmlProcessInfo_v1_t, room), C.unsigned(room)
		code := nvml.Return(C.call_processes(function, handle, &count, &records[0]))
		if code == nvml.ERROR_INSUFFICIENT_SIZE && room < 1<<20 {
			continue
		}
		if code != nvml.SUCCESS {
			return nil, code
		}
		var processes []nvml.ProcessInfo
		for _, record := range records[:min(int(count), room)] {
			processes = append(processes, nvml.ProcessInfo{Pid: uint32(record.pid), UsedGpuMemory: uint64(record.usedGpuMemory)})
		}
		return processes, code
	}
}
