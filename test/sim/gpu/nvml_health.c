// What the driver knows of a GPU's health.
#include "nvml_sim.h"

#include <time.h>

static bool has_ecc(const struct gpu *gpu)
{
	return gpu->ecc && !sim.wsl2;
}

static nvmlReturn_t read_field(const struct gpu *gpu, nvmlFieldValue_t *field)
{
	switch (field->fieldId) {
	case NVML_FI_DEV_GET_GPU_RECOVERY_ACTION:
		VALID(sim.major >= 570);
		SUPPORTED(!sim.wsl2);
		field->value.uiVal = gpu->recovery;
		return NVML_SUCCESS;
	case NVML_FI_DEV_NVLINK_LINK_COUNT:
		field->value.uiVal = gpu->nvlinks;
		return NVML_SUCCESS;
	}
	VALID(field->fieldId > 0 && field->fieldId < NVML_FI_MAX);
	return NVML_ERROR_NOT_SUPPORTED;
}

NVML(nvmlDeviceGetFieldValues, 0, nvmlDevice_t device, int count, nvmlFieldValue_t *fields)
{
	ENTER_DEVICE(device, NEED_GPU);
	VALID(fields && count > 0);
	for (nvmlFieldValue_t *field = fields; field < fields + count; field++) {
		// Whatever of the union is not the answer is undefined.
		memset(&field->value, 0xa5, sizeof(field->value));
		field->valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
		field->timestamp = time(NULL) * 1000000ll;
		field->latencyUsec = 0;
		field->nvmlReturn = read_field(gpu, field);
	}
	return NVML_SUCCESS;
}

NVML(nvmlDeviceGetTotalEccErrors, 0, nvmlDevice_t device, nvmlMemoryErrorType_t type, nvmlEccCounterType_t counter,
     unsigned long long *count)
{
	bool corrected = type == NVML_MEMORY_ERROR_TYPE_CORRECTED;

	ENTER_DEVICE(device, NEED_GPU);
	VALID(count && type < NVML_MEMORY_ERROR_TYPE_COUNT && counter < NVML_ECC_COUNTER_TYPE_COUNT);
	SUPPORTED(has_ecc(gpu));
	*count = corrected ? gpu->ecc_corrected : gpu->ecc_uncorrected;
	if (counter == NVML_AGGREGATE_ECC)
		*count += corrected ? gpu->ecc_corrected_lifetime : gpu->ecc_uncorrected_lifetime;
	return NVML_SUCCESS;
}

NVML(nvmlDeviceGetRemappedRows, 450, nvmlDevice_t device, unsigned *corrected, unsigned *uncorrected,
     unsigned *pending, unsigned *failed)
{
	ENTER_DEVICE(device, NEED_GPU);
	VALID(corrected && uncorrected && pending && failed);
	SUPPORTED(has_ecc(gpu) && gpu->cc >= 80 && !gpu->mig);
	*corrected = gpu->remap_corrected;
	*uncorrected = gpu->remap_uncorrected;
	*pending = gpu->remap_pending;
	*failed = gpu->remap_failed;
	return NVML_SUCCESS;
}

NVML(nvmlDeviceGetRetiredPagesPendingStatus, 0, nvmlDevice_t device, nvmlEnableState_t *pending)
{
	ENTER_DEVICE(device, NEED_GPU);
	VALID(pending);
	SUPPORTED(has_ecc(gpu) && gpu->cc < 80);
	*pending = gpu->retired_pending;
	return NVML_SUCCESS;
}

static nvmlGpuFabricState_t fabric_state(const struct gpu *gpu)
{
	return NVML_GPU_FABRIC_STATE_NOT_SUPPORTED + gpu->fabric - FABRIC_UNSUPPORTED;
}

NVML(nvmlDeviceGetGpuFabricInfo, 525, nvmlDevice_t device, nvmlGpuFabricInfo_t *info)
{
	ENTER_DEVICE(device, NEED_GPU);
	VALID(info);
	SUPPORTED(gpu->fabric != FABRIC_ABSENT);
	*info = (nvmlGpuFabricInfo_t){.status = gpu->fabric_status, .state = fabric_state(gpu)};
	return NVML_SUCCESS;
}

// Version 3 of the struct, which CUDA 12.9's header lacks, adds a summary.
struct fabric_v3 {
	nvmlGpuFabricInfo_v2_t v2;
	unsigned char summary;
};
#define FABRIC_V3 (sizeof(struct fabric_v3) | 3u << 24)
#ifdef nvmlGpuFabricInfo_v3
_Static_assert(FABRIC_V3 == nvmlGpuFabricInfo_v3 &&
	       offsetof(struct fabric_v3, summary) == offsetof(nvmlGpuFabricInfo_v3_t, healthSummary), "fabric_v3");
#endif

static unsigned char fabric_summary(const struct gpu *gpu)
{
	enum { UNKNOWN, HEALTHY, UNHEALTHY, LIMITED };
	long mask = gpu->fabric_health;

	if (gpu->fabric != FABRIC_COMPLETED || !mask)
		return UNKNOWN;
	if (gpu->fabric_status || NVML_GPU_FABRIC_HEALTH_TEST(mask, _ROUTE_UNHEALTHY, _TRUE))
		return UNHEALTHY;
	return NVML_GPU_FABRIC_HEALTH_TEST(mask, _DEGRADED_BW, _TRUE) ? LIMITED : HEALTHY;
}

NVML(nvmlDeviceGetGpuFabricInfoV, 550, nvmlDevice_t device, nvmlGpuFabricInfoV_t *info)
{
	ENTER_DEVICE(device, NEED_GPU);
	VALID(info);
	bool v3 = info->version == FABRIC_V3 && sim.major >= 580;

	REQUIRE(v3 || info->version == nvmlGpuFabricInfo_v2, NVML_ERROR_ARGUMENT_VERSION_MISMATCH);
	SUPPORTED(gpu->fabric != FABRIC_ABSENT);
	struct fabric_v3 answer = {
		{.version = info->version, .status = gpu->fabric_status, .state = fabric_state(gpu),
		 .healthMask = gpu->fabric == FABRIC_COMPLETED ? gpu->fabric_health : 0},
		fabric_summary(gpu),
	};

	memcpy(info, &answer, v3 ? sizeof(answer) : sizeof(answer.v2));
	return NVML_SUCCESS;
}

NVML(nvmlDeviceGetNvLinkState, 0, nvmlDevice_t device, unsigned link, nvmlEnableState_t *active)
{
	ENTER_DEVICE(device, NEED_GPU);
	// A driver knows as many links as the largest card of its day has.
	VALID(active && link < (sim.major >= 520 ? NVML_NVLINK_MAX_LINKS : 12));
	SUPPORTED(link < gpu->nvlinks);
	// MIG mode turns the links off.
	*active = !gpu->mig && !(gpu->nvlinks_down >> link & 1);
	return NVML_SUCCESS;
}

#define PCIE(name, field) \
	NVML(name, 0, nvmlDevice_t device, unsigned *value) \
	{ \
		ENTER_DEVICE(device, NEED_GPU); \
		VALID(value); \
		SUPPORTED(gpu->field && gpu->virtualization != NVML_GPU_VIRTUALIZATION_MODE_VGPU); \
		*value = gpu->field; \
		return NVML_SUCCESS; \
	}

PCIE(nvmlDeviceGetCurrPcieLinkWidth, pcie_width)
PCIE(nvmlDeviceGetMaxPcieLinkWidth, pcie_max_width)
PCIE(nvmlDeviceGetCurrPcieLinkGeneration, pcie_gen)

#define CLOCK_REASONS(name, since) \
	NVML(name, since, nvmlDevice_t device, unsigned long long *reasons) \
	{ \
		ENTER_DEVICE(device, NEED_GPU); \
		VALID(reasons); \
		SUPPORTED(gpu->virtualization != NVML_GPU_VIRTUALIZATION_MODE_VGPU); \
		*reasons = gpu->clock_reasons; \
		return NVML_SUCCESS; \
	}

CLOCK_REASONS(nvmlDeviceGetCurrentClocksThrottleReasons, 0)
CLOCK_REASONS(nvmlDeviceGetCurrentClocksEventReasons, 535)
