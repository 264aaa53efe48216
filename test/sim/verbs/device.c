// Listing, opening and closing devices.
#include <stdio.h>

#include "objects.h"

struct context *context_of(struct ibv_context *ibv)
{
	struct context *context = ibv ? (void *)((char *)ibv - offsetof(struct context, verbs.context)) : NULL;
	return ALIVE(context, "context");
}

static struct handle *handle_of(struct ibv_device *ibv)
{
	struct handle *handle = (struct handle *)ibv;
	if (!handle || !handle->holders)
		die("use of a null device, or of one whose list was freed before it was opened");
	return handle;
}

static struct ibv_device *new_handle(const struct device *device)
{
	struct handle *handle = zeroed(sizeof(*handle));
	struct ibv_device *ibv = &handle->ibv;
	handle->device = device;
	handle->holders = 1;
	ibv->node_type = device->kind == EFA ? IBV_NODE_UNSPECIFIED : device->kind == IWARP ? IBV_NODE_RNIC : IBV_NODE_CA;
	ibv->transport_type = device->kind == EFA ? IBV_TRANSPORT_UNSPECIFIED :
			      device->kind == IWARP ? IBV_TRANSPORT_IWARP : IBV_TRANSPORT_IB;
	snprintf(ibv->name, sizeof(ibv->name), "%s", device->name);
	snprintf(ibv->dev_name, sizeof(ibv->dev_name), "uverbs%d", device->index);
	snprintf(ibv->dev_path, sizeof(ibv->dev_path), "/sys/class/infiniband_verbs/uverbs%d", device->index);
	snprintf(ibv->ibdev_path, sizeof(ibv->ibdev_path), "/sys/class/infiniband/%s", device->name);
	return ibv;
}

struct ibv_device **ibv_get_device_list(int *num_devices)
{
	struct call call;
	struct ibv_device **list = NULL;
	int len = 0, err = call_begin(&call, __func__, NULL, NULL);
	if (!err) {
		list = zeroed((scenario.devices.len + 1) * sizeof(*list));
		EACH(struct device, device, scenario.devices)
			if (device->visible && !device->gone && device->kind != SMI)
				list[len++] = new_handle(device);
		live_objects++;
	}
	if (num_devices)
		*num_devices = len;
	call_end(&call, err);
	return list;
}

void ibv_free_device_list(struct ibv_device **list)
{
	struct call call;
	call_begin(&call, __func__, NULL, NULL);
	for (struct ibv_device **device = list; *device; device++)
		handle_of(*device)->holders--;
	free(list);
	live_objects--;
	call_end(&call, 0);
}

const char *ibv_get_device_name(struct ibv_device *device)
{
	struct call call;
	int err = call_begin(&call, __func__, handle_of(device)->device, NULL);
	return call_end(&call, err) ? NULL : device->name;
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	struct call call;
	struct handle *handle = handle_of(device);
	int err = call_begin(&call, __func__, handle->device, NULL);
	if (err) {
		call_end(&call, err);
		return NULL;
	}
	struct context *context = zeroed(sizeof(*context));
	context->device = handle->device;
	context->alive = true;
	context->verbs.sz = sizeof(context->verbs);
	context->verbs.query_port = query_port;
	context->verbs.context = (struct ibv_context){
		.device = device, .cmd_fd = -1, .async_fd = -1, .num_comp_vectors = 63,
		.abi_compat = __VERBS_ABI_IS_EXTENDED,
		.ops = {.post_send = post_send, .post_recv = post_recv, .poll_cq = poll_cq},
	};
	handle->holders++;
	live_objects++;
	call_end(&call, 0);
	return &context->verbs.context;
}

int ibv_close_device(struct ibv_context *ibv)
{
	struct call call;
	struct context *context = context_of(ibv);
	int err = call_begin(&call, __func__, context->device, NULL);
	if (!err) {
		// The real one succeeds too, and leaks them.
		if (context->users)
			misuse(&call, 0, "%d PDs and CQs are left", context->users);
		handle_of(ibv->device)->holders--;
		context->alive = false;
		live_objects--;
	}
	return call_end(&call, err) ? -1 : 0;
}
