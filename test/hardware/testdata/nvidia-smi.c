// A stand-in for nvidia-smi --query-gpu=uuid,FIELD --format=csv,noheader,nounits. It refuses all else.
#include <nvml.h>
#include <stdio.h>
#include <string.h>

// Returns 0 for a field that it does not know.
static int print_field(nvmlDevice_t gpu, unsigned index, const char *field)
{
	char text[NVML_DEVICE_NAME_V2_BUFFER_SIZE];
	nvmlMemory_v2_t memory = {.version = nvmlMemory_v2};
	nvmlPciInfo_t pci;
	unsigned long long errors;
	unsigned width;
	int shown;

	if (!strcmp(field, "index"))
		shown = printf("%u\n", index);
	else if (!strcmp(field, "name"))
		shown = !nvmlDeviceGetName(gpu, text, sizeof(text)) && puts(text);
	else if (!strcmp(field, "pci.bus_id"))
		shown = !nvmlDeviceGetPciInfo_v3(gpu, &pci) && puts(pci.busId);
	else if (!strcmp(field, "driver_version"))
		shown = !nvmlSystemGetDriverVersion(text, sizeof(text)) && puts(text);
	else if (!strcmp(field, "memory.total"))
		shown = !nvmlDeviceGetMemoryInfo_v2(gpu, &memory) && printf("%llu\n", memory.total >> 20);
	else if (!strcmp(field, "memory.reserved"))
		shown = !nvmlDeviceGetMemoryInfo_v2(gpu, &memory) && printf("%llu\n", memory.reserved >> 20);
	else if (!strcmp(field, "memory.free"))
		shown = !nvmlDeviceGetMemoryInfo_v2(gpu, &memory) && printf("%llu\n", memory.free >> 20);
	else if (!strcmp(field, "ecc.errors.uncorrected.volatile.total"))
		shown = !nvmlDeviceGetTotalEccErrors(gpu, NVML_MEMORY_ERROR_TYPE_UNCORRECTED, NVML_VOLATILE_ECC, &errors) &&
			printf("%llu\n", errors);
	else if (!strcmp(field, "pcie.link.width.current"))
		shown = !nvmlDeviceGetCurrPcieLinkWidth(gpu, &width) && printf("%u\n", width);
	else
		return 0;
	return shown || puts("[N/A]");
}

int main(int argc, char **argv)
{
	static const char query[] = "--query-gpu=uuid,";
	unsigned count;

	if (argc != 3 || strncmp(argv[1], query, strlen(query)) || strcmp(argv[2], "--format=csv,noheader,nounits"))
		return 2;
	if (nvmlInit_v2() || nvmlDeviceGetCount_v2(&count))
		return 9;
	for (unsigned i = 0; i < count; i++) {
		char uuid[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
		nvmlDevice_t gpu;

		if (nvmlDeviceGetHandleByIndex_v2(i, &gpu) || nvmlDeviceGetUUID(gpu, uuid, sizeof(uuid)))
			return 15;
		printf("%s, ", uuid);
		if (!print_field(gpu, i, argv[1] + strlen(query)))
			return 2;
	}
	return nvmlShutdown();
}
