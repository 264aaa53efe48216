// Reading the attributes and tables of devices and ports.
#include <endian.h>

#include "objects.h"

#undef ibv_query_port

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	struct call call;
	const struct device *device = context_of(context)->device;
	int err = call_begin(&call, __func__, device, NULL);
	if (!err)
		*attr = (struct ibv_device_attr){
			.fw_ver = "28.43.1014", .node_guid = htobe64(device->guid),
			.sys_image_guid = htobe64(device->guid), .max_mr_size = UINT64_MAX, .page_size_cap = ~0xfffULL,
			.vendor_id = device->pci.vendor == 0x15b3 ? 0x02c9 : device->pci.vendor,
			.vendor_part_id = device->pci.device, .max_qp = 131072, .max_qp_wr = MAX_QP_WR,
			.max_sge = MAX_SGE, .max_sge_rd = MAX_SGE, .max_cq = 1 << 24, .max_cqe = MAX_CQE,
			.max_mr = 1 << 24, .max_pd = 1 << 23, .max_qp_rd_atom = MAX_RD_ATOMIC,
			.max_qp_init_rd_atom = MAX_RD_ATOMIC, .max_res_rd_atom = 131072 * MAX_RD_ATOMIC,
			.max_pkeys = device->ports[1]->pkey_table_len, .local_ca_ack_delay = 16,
			.phys_port_cnt = device->port_count,
		};
	return call_end(&call, err);
}

static struct ibv_port_attr port_attr(const struct port *port)
{
	const struct rate *rate = rate_split(port->rate);
	bool roce = port->link == IBV_LINK_LAYER_ETHERNET && port->gid_table_len > 1;
	return (struct ibv_port_attr){
		.state = port->state, .phys_state = port->phys, .link_layer = port->link,
		.max_mtu = IBV_MTU_4096, .active_mtu = __builtin_ctz(port->mtu) - 7,
		.gid_tbl_len = port->gid_table_len, .pkey_tbl_len = port->pkey_table_len,
		.port_cap_flags = IBV_PORT_CM_SUP | (roce ? IBV_PORT_IP_BASED_GIDS : 0), .max_msg_sz = MAX_MESSAGE,
		.lid = port->lid, .sm_lid = port->sm_lid, .active_width = rate->width_code,
		.active_speed = rate->speed_code, .flags = roce || port->grh_required ? IBV_QPF_GRH_REQUIRED : 0,
	};
}

int query_port(struct ibv_context *context, uint8_t number, struct ibv_port_attr *attr, size_t len)
{
	struct call call;
	const struct device *device = context_of(context)->device;
	const struct port *port = port_of(device, number);
	int err = call_begin(&call, "ibv_query_port", device, NULL);
	note(&call, "port=%d", number);
	if (!err && !port)
		err = misuse(&call, EINVAL, "there is no port %d", number);
	if (len >= sizeof(*attr))
		memset(attr, 0, len);
	if (!err) {
		struct ibv_port_attr whole = port_attr(port);
		memcpy(attr, &whole, len < sizeof(whole) ? len : sizeof(whole));
	}
	return call_end(&call, err);
}

// The exported symbol knows the struct only as far as flags, and leaves the rest as it was.
int ibv_query_port(struct ibv_context *context, uint8_t number, struct _compat_ibv_port_attr *attr)
{
	return query_port(context, number, (struct ibv_port_attr *)attr, offsetof(struct ibv_port_attr, port_cap_flags2));
}

static void store_entry(void *out, size_t size, const struct port *port, const struct gid *gid)
{
	struct ibv_gid_entry entry = {gid->addr, gid->index, port->number, gid->type,
				      gid->netdev ? gid->netdev->ifindex : 0};
	memset(out, 0, size);
	memcpy(out, &entry, sizeof(entry));
}

static int read_gid(struct call *call, uint32_t number, uint32_t index, struct ibv_gid_entry *entry, size_t size)
{
	const struct port *port = port_of(call->device, number);
	note(call, "port=%u index=%u", number, index);
	if (!port || index >= (uint32_t)port->gid_table_len)
		return misuse(call, EINVAL, "there is no GID slot %u on port %u", index, number);
	if (!port->gids[index])
		return ENODATA;
	store_entry(entry, size, port, port->gids[index]);
	return 0;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid)
{
	struct call call;
	struct ibv_gid_entry entry = {0};
	int err = call_begin(&call, __func__, context_of(context)->device, NULL);
	if (!err)
		err = read_gid(&call, port, index, &entry, sizeof(entry));
	if (err == ENODATA) // an empty slot reads as zeros
		err = 0;
	if (!err)
		*gid = entry.gid;
	return call_end(&call, err) ? -1 : 0;
}

static int check_entry_format(struct call *call, uint32_t flags, size_t size)
{
	if (flags || size < sizeof(struct ibv_gid_entry))
		return misuse(call, EINVAL, "flags are %#x and the entry size is %zu", flags, size);
	return 0;
}

int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port, uint32_t index, struct ibv_gid_entry *entry,
		      uint32_t flags, size_t size)
{
	struct call call;
	int err = call_begin(&call, __func__, context_of(context)->device, NULL);
	if (!err)
		err = check_entry_format(&call, flags, size);
	if (!err)
		err = read_gid(&call, port, index, entry, size);
	return call_end(&call, err);
}

ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries, size_t room,
			     uint32_t flags, size_t size)
{
	struct call call;
	const struct device *device = context_of(context)->device;
	size_t len = 0;
	int err = call_begin(&call, __func__, device, NULL);
	if (!err)
		err = room ? check_entry_format(&call, flags, size) : EINVAL;
	for (int p = 1; !err && p <= device->port_count; p++) {
		const struct port *port = device->ports[p];
		for (int i = 0; !err && i < port->gid_table_len; i++) {
			if (port->gids[i] && len == room)
				err = EINVAL;
			else if (port->gids[i])
				store_entry((char *)entries + len++ * size, size, port, port->gids[i]);
		}
	}
	return call_end(&call, err) ? -err : (ssize_t)len;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t number, int index, __be16 *pkey)
{
	struct call call;
	const struct device *device = context_of(context)->device;
	const struct port *port = port_of(device, number);
	int err = call_begin(&call, __func__, device, NULL);
	note(&call, "port=%d index=%d", number, index);
	// The real one reads a file in sysfs, hence the errno.
	if (!err && (!port || index < 0 || index >= port->pkey_table_len))
		err = misuse(&call, ENOENT, "there is no P_Key slot %d on port %d", index, number);
	if (!err)
		*pkey = htobe16(port->pkeys[index]);
	return call_end(&call, err) ? -1 : 0;
}
