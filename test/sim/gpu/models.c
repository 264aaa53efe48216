// The cards, and what identifies one.
#include "sim.h"

#define CARD .vmm = 1, .posix_fd = 1, .pools = 1, .ipc = 1, .clock_reasons = 1
#define SERVER CARD, .ecc = 1, .persistence = 1, .gpudirect = 1, .pcie_width = 16, .pcie_max_width = 16
#define HGX SERVER, .dmabuf = 1, .mig_capable = 1, .peer_group = 1, .multicast = 1, .nvlinks = 18, \
	.fabric = FABRIC_COMPLETED, .fabric_health = 0xaa // every condition reported, and false

static const struct gpu models[] = {
	{"h100", "NVIDIA H100 80GB HBM3", HGX, .pci_device = 0x2330, .total_mib = 81559, .reserved_mib = 479,
	 .context_mib = 524, .sms = 132, .cc = 90, .speed = 60, .pcie_gen = 5},
	{"b300", "NVIDIA B300 SXM6 AC", HGX, .pci_device = 0x3182, .total_mib = 275040, .reserved_mib = 926,
	 .context_mib = 624, .sms = 148, .cc = 103, .speed = 80, .pcie_gen = 6},
	{"a100", "NVIDIA A100-SXM4-80GB", SERVER, .pci_device = 0x20b2, .total_mib = 81920, .reserved_mib = 767,
	 .context_mib = 416, .sms = 108, .cc = 80, .speed = 50, .pcie_gen = 4,
	 .dmabuf = 1, .mig_capable = 1, .peer_group = 1, .nvlinks = 12},
	{"v100", "Tesla V100-SXM2-32GB", SERVER, .pci_device = 0x1db5, .total_mib = 32768, .reserved_mib = 267,
	 .context_mib = 306, .sms = 80, .cc = 70, .speed = 20, .pcie_gen = 3, .peer_group = 1, .nvlinks = 6},
	{"l4", "NVIDIA L4", SERVER, .pci_device = 0x27b8, .total_mib = 23034, .reserved_mib = 469,
	 .context_mib = 186, .sms = 58, .cc = 89, .speed = 30, .pcie_gen = 4, .dmabuf = 1, .peer_group = 1},
	{"rtx5090", "NVIDIA GeForce RTX 5090", CARD, .pci_device = 0x2b85, .total_mib = 32607, .reserved_mib = 498,
	 .context_mib = 500, .sms = 170, .cc = 120, .speed = 70, .pcie_gen = 5, .pcie_width = 16, .pcie_max_width = 16},
	{"rtx4060", "NVIDIA GeForce RTX 4060", CARD, .pci_device = 0x2882, .total_mib = 8188, .reserved_mib = 232,
	 .context_mib = 100, .sms = 24, .cc = 89, .speed = 10, .pcie_gen = 4, .pcie_width = 8, .pcie_max_width = 8},
	// Its GPU is not behind a real PCIe link, and reports a nominal x1 of x16.
	{"gb10", "NVIDIA GB10", CARD, .pci_device = 0x2e12, .total_mib = 122570, .context_mib = 170, .sms = 48,
	 .cc = 121, .speed = 25, .integrated = 1, .persistence = 1, .pcie_gen = 1, .pcie_width = 1, .pcie_max_width = 16},
};

// FNV-1a, run on over the input again for each byte of the result.
static void hash_uuid(unsigned char uuid[16], const void *input, size_t size, int salt)
{
	uint64_t hash = 0xcbf29ce484222325u + salt;

	for (int i = 0; i < 16; i++) {
		for (size_t j = 0; j < size; j++)
			hash = (hash ^ ((const unsigned char *)input)[j]) * 0x100000001b3u;
		uuid[i] = hash >> 56;
	}
}

bool model_apply(int index, const char *model, const char *path)
{
	static const unsigned buses[] = {0x18, 0x2a, 0x3a, 0x5d, 0x9a, 0xab, 0xba, 0xdb};
	struct gpu *gpu = &sim.gpus[index];

	for (size_t i = 0; i < COUNT(models); i++) {
		if (strcmp(models[i].model, model))
			continue;
		*gpu = models[i];
		gpu->domain = index / COUNT(buses);
		gpu->bus = buses[index % COUNT(buses)];
		hash_uuid(gpu->uuid, path, strlen(path), index);
		return true;
	}
	return false;
}

void unit_uuid(struct unit unit, unsigned char uuid[16])
{
	if (unit.mig == NONE)
		memcpy(uuid, sim.gpus[unit.gpu].uuid, 16);
	else
		hash_uuid(uuid, sim.gpus[unit.gpu].uuid, 16, unit.mig);
}

void unit_uuid_text(struct unit unit, char text[UUID_TEXT])
{
	unsigned char uuid[16];

	unit_uuid(unit, uuid);
	text = stpcpy(text, unit.mig == NONE ? "GPU" : "MIG");
	for (int i = 0; i < 16; i++) {
		if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10)
			*text++ = '-';
		text += sprintf(text, "%02x", uuid[i]);
	}
}

void unit_name(struct unit unit, char text[NAME_TEXT])
{
	const struct gpu *gpu = &sim.gpus[unit.gpu];

	if (unit.mig == NONE)
		snprintf(text, NAME_TEXT, "%s", gpu->name);
	else
		snprintf(text, NAME_TEXT, "%s MIG %ldg.%ldgb", gpu->name,
			 (gpu->mig_sms * MIG_SLOTS + gpu->sms - 1) / gpu->sms, (gpu->mig_mib + 1023) / 1024);
}

bool gpus_are_peers(int a, int b)
{
	const struct gpu *one = &sim.gpus[a], *other = &sim.gpus[b];

	return a != b && !sim.wsl2 && !one->mig && !other->mig && one->model == other->model &&
	       one->peer_group && one->peer_group == other->peer_group;
}
