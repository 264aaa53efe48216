package health

// The probes' names.
const (
	Driver        = "driver"
	CUDAContext   = "cuda-context"
	CUDACompute   = "cuda-compute"
	CUDAPeer      = "cuda-peer"
	VRAM          = "vram"
	GPUHealth     = "gpu-health"
	Xid           = "xid"
	RDMAPort      = "rdma-port"
	RDMALoopback  = "rdma-loopback"
	RDMAMesh      = "rdma-mesh"
	RDMAGPUDirect = "rdma-gpudirect"
	Launch        = "launch"
)

// Probes lists every probe in the order of the report.
var Probes = []string{
	Driver, CUDAContext, CUDACompute, CUDAPeer, VRAM, GPUHealth, Xid,
	RDMAPort, RDMALoopback, RDMAMesh, RDMAGPUDirect, Launch,
}
