// Two connected queue pairs, set up in steps so that a check can spoil any one attribute.
#ifndef SELFTEST_PAIR_H
#define SELFTEST_PAIR_H

#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WANT(got, want) expect(__FILE__, __LINE__, #got, (long)(got), (long)(want))
void expect(const char *file, int line, const char *what, long got, long want);

enum { BYTES = 3 * 4096, DEPTH = 2, NO_COMPLETION = -1, WRONG_DATA = -2 };
enum { ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ };

struct end {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	struct ibv_qp_attr attr; // for all three transitions
	struct ibv_port_attr port;
	unsigned char bytes[BYTES];
};

struct pair {
	struct end a, b;
	struct ibv_sge sge; // wr and sge are a's next request
	struct ibv_send_wr wr;
};

// The required mask of the transition into each state.
extern const int masks[IBV_QPS_RTS + 1];

struct ibv_context *open_named(const char *device);

// pair_open takes ports as DEVICE:PORT[:GID_INDEX[:PKEY_INDEX]].
struct pair *pair_open(const char *a, const char *b);
int move(struct end *end, enum ibv_qp_state state, int mask);
int pair_connect(struct pair *p); // returns the first errno
void pair_close(struct pair *p);

int post_receive(struct end *end, uint32_t len);
int post(struct pair *p, enum ibv_wr_opcode opcode);
int next_status(struct end *end);

// transfer posts a's request, and returns its status, NO_COMPLETION or WRONG_DATA.
int transfer(struct pair *p, enum ibv_wr_opcode opcode);

// exchange does a SEND, a WRITE and a READ, and returns the first result that is not 0.
int exchange(struct pair *p);

// checks.c
void run_check(const char *name);

#endif
