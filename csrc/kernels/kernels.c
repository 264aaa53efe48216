//go:build ignore

// The GPU kernels. `make ptx` compiles them to kernels.ptx, and the stand-in
// driver includes this file to run them on the host. A host build defines
// KERNEL, DEVICE, BLOCK, BLOCK_SIZE, THREAD and SM first, and calls the kernel
// once for each thread: no kernel here synchronizes or shares memory.

#ifdef __CUDACC_RTC__
#define KERNEL extern "C" __global__
#define DEVICE static __device__ __forceinline__
#define BLOCK blockIdx.x
#define BLOCK_SIZE blockDim.x
#define THREAD threadIdx.x
#define SM sm_id()

DEVICE unsigned sm_id(void)
{
	unsigned id;
	asm volatile("mov.u32 %0, %%smid;" : "=r"(id));
	return id;
}
#endif

// One-to-one, so that a wrong bit on the way in is never lost.
DEVICE unsigned scramble(unsigned x)
{
	x *= 0x9e3779b1u;
	return x ^ (x >> 15);
}

// Writes one word for each thread, and the SM that ran each block. The
// floating-point operands are small enough for every result to be exact, with
// or without fused multiply-add, so the host checks them in integers.
KERNEL void known_answer(unsigned *out, unsigned *sm_of_block, unsigned seed)
{
	unsigned index = BLOCK * BLOCK_SIZE + THREAD;
	unsigned x = seed + index;

	for (int round = 0; round < 4; round++) {
		unsigned a = scramble(x);
		float single = (float)(a & 0x7ff) * (float)((a >> 11) & 0x7ff) + (float)(a >> 22);
		double wide = (double)(a & 0xffff) * (double)(a >> 17) + (double)(a >> 1);
		x = scramble(a + (unsigned)single) ^ (unsigned)wide;
	}
	out[index] = x;
	if (THREAD == 0)
		sm_of_block[BLOCK] = SM;
}

// Writes one word for each thread; out may be another GPU's memory.
KERNEL void fill(unsigned *out, unsigned seed)
{
	unsigned index = BLOCK * BLOCK_SIZE + THREAD;

	out[index] = scramble(seed + index);
}
