// Protection domains and memory regions: the host's, a GPU's by peermem, and dma-bufs.
#include <dlfcn.h>
#include <linux/capability.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "objects.h"

#undef ibv_reg_mr

// A key is the region's place in this list, from 1, and then one of two tags.
enum { LKEY_TAG = 0x11, RKEY_TAG = 0x22 };
static LIST(struct mr) regions;
static size_t pinned_bytes;

struct pd *pd_of(struct ibv_pd *pd)
{
	return ALIVE((struct pd *)pd, "PD");
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *ibv)
{
	struct call call;
	struct context *context = context_of(ibv);
	struct pd *pd = NULL;
	int err = call_begin(&call, __func__, context->device, NULL);
	if (!err) {
		pd = zeroed(sizeof(*pd));
		*pd = (struct pd){.ibv.context = ibv, .alive = true};
		context->users++;
		live_objects++;
	}
	return call_end(&call, err) ? NULL : &pd->ibv;
}

int ibv_dealloc_pd(struct ibv_pd *ibv)
{
	struct call call;
	struct pd *pd = pd_of(ibv);
	int err = call_begin(&call, __func__, DEVICE_OF(pd), NULL);
	if (!err && pd->users)
		err = misuse(&call, EBUSY, "%d MRs and queue pairs still use the PD", pd->users);
	if (!err) {
		pd->alive = false;
		context_of(ibv->context)->users--;
		live_objects--;
	}
	return call_end(&call, err);
}

static bool may_lock_any_amount(void)
{
	struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
	return syscall(SYS_capget, &header, sets) == 0 && (sets[0].effective & CAP_TO_MASK(CAP_IPC_LOCK));
}

// Pages that two registrations share are charged twice, as in the kernel.
int pin(uintptr_t start, size_t len, size_t *pinned)
{
	size_t page = getpagesize(), bytes = (start % page + len + page - 1) / page * page;
	struct rlimit limit;
	if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0)
		return errno;
	if (pinned_bytes + bytes > limit.rlim_cur && !may_lock_any_amount())
		return limit.rlim_cur ? ENOMEM : EPERM;
	pinned_bytes += *pinned = bytes;
	return 0;
}

void unpin(size_t pinned)
{
	pinned_bytes -= pinned;
}

// gpu_view asks the stand-in CUDA driver, if it is loaded, where it keeps the bytes of a device pointer.
static void *gpu_view(void *addr, size_t len)
{
	static void *(*host_view)(unsigned long long, size_t);
	if (!host_view) {
		void *cuda = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
		if (cuda)
			host_view = dlsym(cuda, "gpusim_host_view");
	}
	return host_view ? host_view((uintptr_t)addr, len) : NULL;
}

static int check_request(struct call *call, const struct mr *mr)
{
	const unsigned known = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
			       IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_OPTIONAL_RANGE;
	note(call, "bytes=%zu", mr->ibv.length);
	if (mr->access & ~known)
		return misuse(call, EINVAL, "access flags %#x are not supported", mr->access & ~known);
	if ((mr->access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) && !(mr->access & IBV_ACCESS_LOCAL_WRITE))
		return misuse(call, EINVAL, "remote writes need IBV_ACCESS_LOCAL_WRITE");
	if (((uintptr_t)mr->ibv.addr - mr->iova) % getpagesize())
		return misuse(call, EINVAL, "the iova is not at the memory's offset in its page");
	return 0;
}

static int attach_address(struct call *call, struct mr *mr)
{
	size_t len = mr->ibv.length, skew = (uintptr_t)mr->ibv.addr % getpagesize();
	if (!len)
		return misuse(call, EINVAL, "the length is 0");
	if ((mr->bytes = gpu_view(mr->ibv.addr, len))) {
		note(call, "memory=gpu");
		mr->gpu = true;
		return scenario.peermem ? 0 : EFAULT;
	}
	mr->bytes = mr->ibv.addr;
	if (msync(mr->bytes - skew, len + skew, MS_ASYNC) != 0)
		return misuse(call, EFAULT, "the memory is not mapped");
	return pin((uintptr_t)mr->bytes, len, &mr->pinned);
}

static int attach_dmabuf(struct call *call, struct mr *mr, int fd)
{
	size_t len = mr->ibv.length, offset = (uintptr_t)mr->ibv.addr, skew = offset % getpagesize();
	struct stat file;
	if (fstat(fd, &file) != 0)
		return EBADF; // no mistake: it is how NCCL asks whether dma-buf is supported
	if (!S_ISREG(file.st_mode))
		return misuse(call, EINVAL, "descriptor %d is no dma-buf", fd);
	if (!len || offset > (size_t)file.st_size || len > file.st_size - offset)
		return misuse(call, EINVAL, "%zu bytes at %zu are not inside the dma-buf", len, offset);
	mr->mapping_len = len + skew;
	mr->mapping = mmap(NULL, mr->mapping_len, PROT_READ | PROT_WRITE, MAP_SHARED, fd, offset - skew);
	if (mr->mapping == MAP_FAILED)
		return EINVAL;
	mr->bytes = (uint8_t *)mr->mapping + skew;
	mr->gpu = true;
	return 0;
}

// fd is NULL except for a dma-buf, whose offset then stands in addr.
static struct ibv_mr *register_memory(const char *name, struct ibv_pd *ibv, void *addr, size_t len, uint64_t iova,
				      unsigned access, const int *fd)
{
	struct call call;
	struct pd *pd = pd_of(ibv);
	struct mr *mr = zeroed(sizeof(*mr));
	*mr = (struct mr){.ibv = {.context = ibv->context, .pd = ibv, .addr = addr, .length = len},
			  .alive = true, .iova = iova, .access = access};
	int err = call_begin(&call, name, DEVICE_OF(pd), NULL);
	if (!err && fd)
		err = scenario.dmabuf_errno;
	if (!err)
		err = check_request(&call, mr);
	if (!err)
		err = fd ? attach_dmabuf(&call, mr, *fd) : attach_address(&call, mr);
	if (err) {
		free(mr);
		call_end(&call, err);
		return NULL;
	}
	APPEND(regions, mr);
	mr->ibv.lkey = regions.len << 8 | LKEY_TAG;
	mr->ibv.rkey = regions.len << 8 | RKEY_TAG;
	pd->users++;
	live_objects++;
	call_end(&call, 0);
	return &mr->ibv;
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t len, int access)
{
	return register_memory(__func__, pd, addr, len, (uintptr_t)addr, access, NULL);
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t len, uint64_t iova, unsigned access)
{
	return register_memory(__func__, pd, addr, len, iova, access, NULL);
}

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t len, uint64_t iova, int fd, int access)
{
	return register_memory(__func__, pd, (void *)(uintptr_t)offset, len, iova, access, &fd);
}

int ibv_dereg_mr(struct ibv_mr *ibv)
{
	struct call call;
	struct mr *mr = ALIVE((struct mr *)ibv, "MR");
	int err = call_begin(&call, __func__, DEVICE_OF(mr), NULL);
	if (!err) {
		if (mr->mapping)
			munmap(mr->mapping, mr->mapping_len);
		unpin(mr->pinned);
		mr->alive = false;
		pd_of(ibv->pd)->users--;
		live_objects--;
	}
	return call_end(&call, err);
}

const struct mr *mr_by_key(uint32_t key, bool remote)
{
	int place = key >> 8;
	if (place < 1 || place > regions.len || (key & 0xff) != (remote ? RKEY_TAG : LKEY_TAG))
		return NULL;
	return regions.at[place - 1]->alive ? regions.at[place - 1] : NULL;
}
