// The calls of before CUDA 3.2, with 32-bit sizes. Drivers still export them, so
// binding the name without _v2 links, but they cannot use a primary context.
#include "cuda_sim.h"

#undef cuMemGetInfo
#undef cuMemAlloc
#undef cuMemFree
#undef cuMemcpyHtoD
#undef cuMemcpyDtoH
#undef cuMemsetD32
#undef cuDeviceTotalMem

#define LEGACY(name) \
	CUDA(name, 2000, void) \
	{ \
		ENTER(NULL, NEED_INIT); \
		return CUDA_ERROR_INVALID_CONTEXT; \
	}

LEGACY(cuMemGetInfo)
LEGACY(cuMemAlloc)
LEGACY(cuMemFree)
LEGACY(cuMemcpyHtoD)
LEGACY(cuMemcpyDtoH)
LEGACY(cuMemsetD32)

CUDA(cuDeviceTotalMem, 2000, unsigned *bytes, CUdevice ordinal)
{
	ENTER(device_at(ordinal), NEED_DEVICE);
	VALID(bytes);
	uint64_t total = usage_total(device_at(ordinal)->unit);

	*bytes = total < UINT32_MAX ? total : UINT32_MAX;
	return CUDA_SUCCESS;
}
