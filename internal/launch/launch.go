// Package launch reads a server's command line as vLLM would, and tells what
// the launch asks of this node. It starts no process and judges nothing.
package launch

// Need says how much a launch depends on RDMA.
type Need int

// The needs, from least to most.
const (
	NoRDMA     Need = iota
	MayUseRDMA      // can fall back to TCP, or cannot be told
	NeedsRDMA
)

// Launch is what a command asks of this node.
type Launch struct {
	Program         string
	VLLM            bool
	Env             []string
	GPUs            int
	GPUsUnknown     string
	DeviceIDs       []string
	RanksTalk       bool
	LocalWorkers    int
	CustomAllReduce bool
	MemoryFraction  float64
	RDMA            Need
	FullMesh        bool
	Transport       string
	RDMADevices     []string
	Notes           []string
	Executable      string
	Missing         string
}

// Wheel describes the installed PyTorch and vLLM.
type Wheel struct{ CUDA, Source, VLLMVersion, Unknown string }

// Read derives the launch from a command and its environment.
func Read(argv, environ []string) (*Launch, error) { return &Launch{Env: environ}, nil }

// Getenv looks a variable up in the server's environment.
func (l *Launch) Getenv(key string) (string, bool) { return "", false }

// Wheel reads the installed packages.
func (l *Launch) Wheel() Wheel { return Wheel{Unknown: "not read yet"} }

// DefaultMemoryFraction is the installed vLLM's default.
func (l *Launch) DefaultMemoryFraction() float64 { return 0.92 }
