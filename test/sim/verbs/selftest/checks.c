// Each check makes a caller's mistakes on roce8, one at a time, and expects the refusal.
#include <dlfcn.h>
#include <linux/capability.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "pair.h"

static struct pair *rails(void)
{
	return pair_open("mlx5_0:1", "mlx5_1:1");
}

// Each spoils a fresh pair, p, with one expression.
#define REFUSED(spoil, err) \
	do { \
		struct pair *p = rails(); \
		spoil; \
		WANT(pair_connect(p), err); \
		pair_close(p); \
	} while (0)
#define ENDS_IN(spoil, status) \
	do { \
		struct pair *p = rails(); \
		spoil; \
		WANT(pair_connect(p), 0); \
		WANT(exchange(p), status); \
		pair_close(p); \
	} while (0)
#define FAILS_WITH(call, err) (WANT(!(call), 1), WANT(errno, err))

static void check_masks(void)
{
	// ALT_PATH is optional too, but not simulated.
	const int optional[] = {
		[IBV_QPS_RTR] = IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX,
		[IBV_QPS_RTS] = IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER | IBV_QP_PATH_MIG_STATE,
	};
	struct pair *p = rails();
	WANT(move(&p->a, IBV_QPS_RTR, masks[IBV_QPS_RTR]), EINVAL);
	WANT(move(&p->a, IBV_QPS_ERR, IBV_QP_STATE), EINVAL);
	p->a.attr.cur_qp_state = IBV_QPS_RTR;
	for (int state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
		for (int bit = 1; bit <= IBV_QP_RATE_LIMIT; bit <<= 1)
			if (!(bit & optional[state]))
				WANT(move(&p->a, state, masks[state] ^ bit), EINVAL);
		WANT(move(&p->a, state, masks[state] | optional[state]), 0);
	}
	WANT(move(&p->a, IBV_QPS_INIT, masks[IBV_QPS_INIT]), EINVAL);
	WANT(move(&p->a, IBV_QPS_RESET, IBV_QP_STATE), 0);
	WANT(pair_connect(p), 0);
	WANT(exchange(p), 0);
	pair_close(p);
}

static struct ibv_mr *register_again(struct end *end, int access)
{
	WANT(ibv_dereg_mr(end->mr), 0);
	return end->mr = ibv_reg_mr(end->pd, end->bytes, BYTES, access);
}

static void check_attributes(void)
{
	REFUSED(p->a.attr.port_num = 0, EINVAL);
	REFUSED(p->a.attr.port_num = 2, EINVAL);
	REFUSED(p->a.attr.ah_attr.port_num = 0, EINVAL);
	REFUSED(p->a.attr.pkey_index = 1, EINVAL);
	REFUSED(p->a.attr.path_mtu = 0, EINVAL);
	REFUSED(p->a.attr.path_mtu = 4096, EINVAL);
	REFUSED(p->a.attr.rq_psn = 1 << 24, EINVAL);
	REFUSED(p->a.attr.sq_psn = 1 << 24, EINVAL);
	REFUSED(p->a.attr.max_rd_atomic = 17, EINVAL);
	REFUSED(p->a.attr.ah_attr.is_global = 0, EINVAL);
	REFUSED(p->a.attr.ah_attr.grh.hop_limit = 0, EINVAL);
	REFUSED(p->a.attr.ah_attr.grh.sgid_index = 255, EINVAL);
	REFUSED(p->a.attr.ah_attr.grh.sgid_index = 9, ENODATA);
	REFUSED(p->a.attr.ah_attr.grh.dgid.raw[15]++, ETIMEDOUT);

	ENDS_IN(p->b.attr.rq_psn--, IBV_WC_RETRY_EXC_ERR);
	ENDS_IN((p->b.attr.rq_psn--, p->a.attr.timeout = 0), NO_COMPLETION);
	ENDS_IN(p->a.attr.dest_qp_num = p->a.qp->qp_num, IBV_WC_RETRY_EXC_ERR);
	ENDS_IN(p->b.attr.dest_qp_num++, IBV_WC_RETRY_EXC_ERR);
	ENDS_IN(p->a.attr.ah_attr.grh.hop_limit = 1, IBV_WC_RETRY_EXC_ERR);
	ENDS_IN(p->b.attr.path_mtu = IBV_MTU_1024, IBV_WC_REM_INV_REQ_ERR);
	ENDS_IN(p->b.attr.qp_access_flags = IBV_ACCESS_REMOTE_WRITE, IBV_WC_REM_INV_REQ_ERR);
	ENDS_IN(p->b.attr.qp_access_flags = IBV_ACCESS_REMOTE_READ, IBV_WC_REM_INV_REQ_ERR);
	ENDS_IN(p->b.attr.max_dest_rd_atomic = 0, IBV_WC_REM_INV_REQ_ERR);
	ENDS_IN(p->a.attr.max_rd_atomic = 0, IBV_WC_LOC_QP_OP_ERR);
	ENDS_IN(p->sge.lkey = p->b.mr->lkey, IBV_WC_LOC_PROT_ERR);
	ENDS_IN(p->sge.addr++, IBV_WC_LOC_PROT_ERR);
	ENDS_IN(p->sge.lkey = register_again(&p->a, 0)->lkey, IBV_WC_LOC_PROT_ERR);
	ENDS_IN(p->wr.wr.rdma.rkey = p->b.mr->lkey, IBV_WC_REM_ACCESS_ERR);
	ENDS_IN(p->wr.wr.rdma.remote_addr--, IBV_WC_REM_ACCESS_ERR);
	ENDS_IN(register_again(&p->b, ACCESS), IBV_WC_REM_ACCESS_ERR);
	ENDS_IN(p->wr.wr.rdma.rkey = register_again(&p->b, IBV_ACCESS_LOCAL_WRITE)->rkey, IBV_WC_REM_ACCESS_ERR);
	ENDS_IN(p->wr.send_flags = 0, NO_COMPLETION);
}

static void check_queues(void)
{
	struct pair *p = rails();
	WANT(post_receive(&p->a, BYTES), EINVAL);
	WANT(post(p, IBV_WR_SEND), EINVAL);
	WANT(pair_connect(p), 0);
	for (int i = 0; i <= DEPTH; i++) {
		WANT(post(p, IBV_WR_RDMA_WRITE), i < DEPTH ? 0 : ENOMEM);
		WANT(post_receive(&p->a, BYTES), i < DEPTH ? 0 : ENOMEM);
	}
	for (int i = 0; i < DEPTH; i++)
		WANT(next_status(&p->a), 0);
	WANT(transfer(p, IBV_WR_SEND), IBV_WC_RNR_RETRY_EXC_ERR);
	WANT(next_status(&p->a), IBV_WC_WR_FLUSH_ERR);
	WANT(ibv_destroy_cq(p->a.cq), EBUSY);
	WANT(ibv_dealloc_pd(p->a.pd), EBUSY);
	pair_close(p);

	p = rails();
	WANT(pair_connect(p), 0);
	WANT(post_receive(&p->b, BYTES - 1), 0);
	WANT(transfer(p, IBV_WR_SEND), IBV_WC_REM_INV_REQ_ERR);
	WANT(next_status(&p->b), IBV_WC_LOC_LEN_ERR);
	pair_close(p);
}

static void check_queries(void)
{
	struct ibv_context *context = open_named("mlx5_1");
	struct ibv_port_attr port;
	memset(&port, 0xee, sizeof(port));
	WANT((ibv_query_port)(context, 1, (void *)&port), 0);
	WANT(port.flags, IBV_QPF_GRH_REQUIRED);
	WANT(port.port_cap_flags2, 0xeeee);
	WANT(ibv_query_port(context, 1, &port), 0);
	WANT(port.port_cap_flags2, 0);
	WANT(ibv_query_port(context, 2, &port), EINVAL);

	struct ibv_gid_entry gids[4];
	WANT(ibv_query_gid_table(context, gids, 3, 0), -EINVAL);
	WANT(ibv_query_gid_table(context, gids, 4, 0), 4);
	WANT(gids[0].gid_type, IBV_GID_TYPE_ROCE_V1);
	WANT(gids[3].gid_type, IBV_GID_TYPE_ROCE_V2);
	WANT(gids[3].ndev_ifindex, 1001);
	WANT(ibv_query_gid_ex(context, 1, 4, gids, 0), ENODATA);
	WANT(ibv_query_gid(context, 1, 4, &gids[0].gid), 0);
	WANT(gids[0].gid.global.subnet_prefix, 0);
	WANT(ibv_query_gid(context, 1, 255, &gids[0].gid), -1);
	__be16 pkey;
	WANT(ibv_query_pkey(context, 1, 1, &pkey), -1);
	WANT(ibv_close_device(context), 0);
}

static void check_memlock(void)
{
	struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
	size_t page = getpagesize();
	WANT(syscall(SYS_capset, &header, none), 0);
	WANT(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){3 * page, 3 * page}), 0);

	struct ibv_context *context = open_named("mlx5_0");
	struct ibv_pd *pd = ibv_alloc_pd(context);
	char *bytes = aligned_alloc(page, 2 * page);
	struct ibv_mr *mr = ibv_reg_mr(pd, bytes + 1, page, ACCESS); // on two pages
	FAILS_WITH(ibv_reg_mr(pd, bytes, 2 * page, ACCESS), ENOMEM);
	WANT(ibv_dereg_mr(mr), 0);
	WANT(ibv_dereg_mr(ibv_reg_mr(pd, bytes, 2 * page, ACCESS)), 0);
	FAILS_WITH(ibv_reg_mr(pd, bytes, page, IBV_ACCESS_REMOTE_WRITE), EINVAL);
	FAILS_WITH(ibv_reg_mr(pd, NULL, page, ACCESS), EFAULT);
	WANT(ibv_dealloc_pd(pd), 0);
	WANT(ibv_close_device(context), 0);
}

// The scenario gives gpu_status:4 to transfers from mlx5_1.
static void check_dmabuf(void)
{
	enum { OFFSET = 0x10010, IOVA = 0x70000010 };
	int fd = memfd_create("dmabuf", 0);
	WANT(ftruncate(fd, OFFSET + BYTES), 0);
	for (int broken = 0; broken <= 1; broken++) {
		struct pair *p = pair_open(broken ? "mlx5_1:1" : "mlx5_0:1", "mlx5_1:1");
		FAILS_WITH(ibv_reg_dmabuf_mr(p->b.pd, 0, 0, 0, -1, 0), EBADF);
		FAILS_WITH(ibv_reg_dmabuf_mr(p->b.pd, OFFSET, BYTES, IOVA + 1, fd, ACCESS), EINVAL);
		FAILS_WITH(ibv_reg_dmabuf_mr(p->b.pd, OFFSET, BYTES + 1, IOVA, fd, ACCESS), EINVAL);
		struct ibv_mr *mr = ibv_reg_dmabuf_mr(p->b.pd, OFFSET, BYTES, IOVA, fd, ACCESS);
		WANT(pair_connect(p), 0);
		WANT(exchange(p), 0);
		p->wr.wr.rdma.remote_addr = IOVA;
		p->wr.wr.rdma.rkey = mr->rkey;
		WANT(post(p, IBV_WR_RDMA_WRITE), 0);
		WANT(next_status(&p->a), broken ? IBV_WC_LOC_PROT_ERR : 0);
		memset(p->b.bytes, 0, BYTES);
		WANT(pread(fd, p->b.bytes, BYTES, OFFSET), BYTES);
		WANT(memcmp(p->a.bytes, p->b.bytes, BYTES), 0);
		WANT(ibv_dereg_mr(mr), 0);
		pair_close(p);
	}
}

#define CUDA(name, parameters, ...) WANT(((int(*) parameters)dlsym(cuda, name))(__VA_ARGS__), 0)

// write_to_gpu writes into memory of the stand-in CUDA driver, and expects the errno from registering it.
static void write_to_gpu(int err)
{
	void *cuda = dlopen("libcuda.so.1", RTLD_NOW), *context, *memory;
	WANT(!cuda, 0);
	CUDA("cuInit", (unsigned), 0);
	CUDA("cuDevicePrimaryCtxRetain", (void **, int), &context, 0);
	CUDA("cuCtxSetCurrent", (void *), context);
	CUDA("cuMemAlloc_v2", (void **, size_t), &memory, BYTES);
	struct pair *p = rails();
	struct ibv_mr *mr = ibv_reg_mr(p->b.pd, memory, BYTES, ACCESS);
	WANT(mr ? 0 : errno, err);
	if (mr) {
		WANT(pair_connect(p), 0);
		memset(p->a.bytes, 0x42, BYTES);
		p->wr.wr.rdma.remote_addr = (uintptr_t)memory;
		p->wr.wr.rdma.rkey = mr->rkey;
		WANT(post(p, IBV_WR_RDMA_WRITE), 0);
		WANT(next_status(&p->a), 0);
		CUDA("cuMemcpyDtoH_v2", (void *, void *, size_t), p->b.bytes, memory, BYTES);
		WANT(memcmp(p->a.bytes, p->b.bytes, BYTES), 0);
		WANT(ibv_dereg_mr(mr), 0);
	}
	pair_close(p);
}

static void check_peermem(void)
{
	write_to_gpu(0);
}

static void check_no_peermem(void)
{
	write_to_gpu(EFAULT);
}

static void *exchange_on_rails(void *number)
{
	char a[32], b[32];
	snprintf(a, sizeof(a), "mlx5_%ld:1", (long)number % 8);
	snprintf(b, sizeof(b), "mlx5_%ld:1", (long)number / 8 % 8);
	struct pair *p = pair_open(a, b);
	WANT(pair_connect(p), 0);
	WANT(exchange(p), 0);
	pair_close(p);
	return NULL;
}

static void check_threads(void)
{
	pthread_t threads[64];
	for (long i = 0; i < 64; i++)
		WANT(pthread_create(&threads[i], NULL, exchange_on_rails, (void *)i), 0);
	for (int i = 0; i < 64; i++)
		pthread_join(threads[i], NULL);
}

static void use_old_version(void)
{
	void (*old)(void) = dlvsym(RTLD_DEFAULT, "ibv_get_device_list", "IBVERBS_1.0");
	old();
}

static void use_after_destroy(void)
{
	struct pair *p = rails();
	ibv_destroy_qp(p->a.qp);
	post_receive(&p->a, BYTES);
}

void run_check(const char *name)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} checks[] = {
		{"masks", check_masks}, {"attributes", check_attributes}, {"queues", check_queues},
		{"queries", check_queries}, {"memlock", check_memlock}, {"dmabuf", check_dmabuf},
		{"peermem", check_peermem}, {"no-peermem", check_no_peermem},
		{"threads", check_threads}, {"old-version", use_old_version}, {"use-after-destroy", use_after_destroy},
	};
	for (size_t i = 0; i < sizeof(checks) / sizeof(checks[0]); i++) {
		if (strcmp(checks[i].name, name) == 0) {
			checks[i].run();
			return;
		}
	}
	printf("there is no check %s\n", name);
	exit(1);
}
