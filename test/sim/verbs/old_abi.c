// The real library exports these names twice. The old versions take other structs, so a caller must never get one.
#include "scenario.h"

#define OLD(name) \
	__asm__(".symver old_" #name ", " #name "@IBVERBS_1.0"); \
	void old_##name(void) \
	{ \
		die(#name "@IBVERBS_1.0 was called: its structs are not those of verbs.h"); \
	}

OLD(ibv_get_device_list)
OLD(ibv_free_device_list)
OLD(ibv_get_device_name)
OLD(ibv_open_device)
OLD(ibv_close_device)
OLD(ibv_query_device)
OLD(ibv_query_port)
OLD(ibv_query_gid)
OLD(ibv_query_pkey)
OLD(ibv_alloc_pd)
OLD(ibv_dealloc_pd)
OLD(ibv_reg_mr)
OLD(ibv_dereg_mr)
OLD(ibv_create_cq)
OLD(ibv_destroy_cq)
OLD(ibv_create_qp)
OLD(ibv_modify_qp)
OLD(ibv_destroy_qp)
