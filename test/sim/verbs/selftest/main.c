// selftest PORT PORT prints how a correct exchange between two ports ends.
// selftest CHECK runs one of checks.c.
#include "pair.h"

int main(int argc, char **argv)
{
	if (argc == 2) {
		run_check(argv[1]);
		puts("ok");
		return 0;
	}
	WANT(argc, 3);
	struct pair *p = pair_open(argv[1], argv[2]);
	int err = pair_connect(p), status = err ? 0 : exchange(p);
	if (err)
		puts(strerrorname_np(err));
	else if (status > 0)
		printf("status %d\n", status);
	else
		puts(status == NO_COMPLETION ? "silent" : status == WRONG_DATA ? "wrong data" : "ok");
	pair_close(p);
	return 0;
}
