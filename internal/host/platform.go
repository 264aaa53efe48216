package host

import (
	"cmp"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"gpuhealthd/internal/text"
)

// Platform is the kind of place that this process runs in.
type Platform struct {
	WSL2     bool
	Jetson   bool
	Confined bool // in a container or a job, which may have been given only some devices
	MPS      bool // the MPS control pipe is there
	Filtered bool // seccomp may refuse system calls
	HostPIDs bool // procfs numbers processes as the driver does
}

// The first PID namespace has this inode on every kernel.
const hostPIDNamespace = "pid:[4026531836]"

var confinedCgroup = text.Pattern(`docker|kubepods|libpod|containerd|lxc|slurm|/job_\d|pbs_jobs|/lsf/|htcondor`)

// Platform looks for the marks of each kind.
func (h Host) Platform(getenv func(string) string) Platform {
	namespace := LinkName(h.Proc("self/ns/pid"))
	ownPIDs := namespace != "" && namespace != hostPIDNamespace
	status := Read(h.Proc("self/status"))
	seccomp, _ := firstNumber(field(status, "Seccomp"), 10)
	return Platform{
		MPS:      Exists(h.Root(cmp.Or(getenv("CUDA_MPS_PIPE_DIRECTORY"), "/tmp/nvidia-mps") + "/control")),
		Filtered: seccomp != 0,
		WSL2:     Exists(h.Root("/dev/dxg")) || strings.Contains(strings.ToLower(Read(h.Proc("sys/kernel/osrelease"))), "microsoft"),
		Jetson:   Exists(h.Root("/etc/nv_tegra_release")) || strings.Contains(Read(h.Proc("device-tree/compatible")), "nvidia,tegra"),
		Confined: ownPIDs || Exists(h.Root("/.dockerenv")) || Exists(h.Root("/run/.containerenv")) || h.deniedAGPU() ||
			getenv("container") != "" || getenv("KUBERNETES_SERVICE_HOST") != "" || getenv("SLURM_JOB_ID") != "" ||
			getenv("APPTAINER_CONTAINER") != "" || confinedCgroup().MatchString(Read(h.Proc("self/cgroup"))),
		// With the host's procfs mounted in a container, we have a pid in each namespace.
		HostPIDs: !ownPIDs || len(field(status, "NSpid")) > 1,
	}
}

// deniedAGPU asks the device cgroup without opening, and so waking, any GPU.
func (h Host) deniedAGPU() bool {
	for _, gpu := range List(h.Proc("driver/nvidia/gpus")) {
		minor := field(Read(h.Proc("driver/nvidia/gpus", gpu, "information")), "Device Minor")
		if len(minor) > 0 && unix.Access(h.Root("/dev/nvidia"+minor[0]), unix.R_OK|unix.W_OK) == unix.EPERM {
			return true
		}
	}
	return false
}

// NVIDIAModules is the state of the kernel's side of the driver.
type NVIDIAModules struct {
	Version      string // of the loaded module; empty if there is none
	UVMMajor     int    // 0 if nvidia-uvm is not loaded
	UVMNodeMajor int    // 0 if /dev/nvidia-uvm is missing
}

var (
	moduleVersion = text.Pattern(`(?m)^NVRM version:.*?\s(\d+\.\d+(?:\.\d+)?)\s`)
	uvmMajor      = text.Pattern(`(?m)^\s*(\d+) nvidia-uvm$`)
)

// NVIDIAModules reads the evidence for errors at start-up.
func (h Host) NVIDIAModules() NVIDIAModules {
	var m NVIDIAModules
	if match := moduleVersion().FindStringSubmatch(Read(h.Proc("driver/nvidia/version")) + "\n"); match != nil {
		m.Version = text.Cut(match[1], 32)
	}
	if match := uvmMajor().FindStringSubmatch(Read(h.Proc("devices"))); match != nil {
		major, _ := firstNumber(match[1:], 10)
		m.UVMMajor = int(major)
	}
	var node unix.Stat_t
	if unix.Stat(h.Root("/dev/nvidia-uvm"), &node) == nil {
		m.UVMNodeMajor = int(unix.Major(uint64(node.Rdev))) //nolint:unconvert // Rdev's width varies
	}
	return m
}

// Memlock returns the limit on locked memory, and whether there is one for this process.
func (h Host) Memlock() (limit uint64, limited bool) {
	var rlimit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_MEMLOCK, &rlimit) != nil || rlimit.Cur == unix.RLIM_INFINITY {
		return 0, false
	}
	// The capability counts only in the first user namespace, which maps every id.
	capabilities, _ := firstNumber(field(Read("/proc/self/status"), "CapEff"), 16)
	exempt := capabilities&(1<<unix.CAP_IPC_LOCK) != 0 && (!Exists("/proc/self/uid_map") || strings.HasSuffix(Read("/proc/self/uid_map"), " 4294967295"))
	return rlimit.Cur, !exempt
}

// SharedMemoryFree returns the room in /dev/shm.
func (h Host) SharedMemoryFree() (uint64, error) {
	var fs unix.Statfs_t
	if err := unix.Statfs(h.Root("/dev/shm"), &fs); err != nil {
		return 0, os.NewSyscallError("statfs /dev/shm", err)
	}
	if fs.Blocks == 0 { // a tmpfs with no limit
		available, _, _ := h.Memory()
		return available, nil
	}
	return fs.Bavail * uint64(fs.Bsize), nil
}
