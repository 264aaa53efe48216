// What the self-test's cases share.
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define MIB (1ull << 20)

#define IS(want, expression) \
	do { \
		long long got = (expression); \
		if (got != (long long)(want)) { \
			printf("%s:%d: %s is %lld, not %s\n", __FILE__, __LINE__, #expression, got, #want); \
			exit(1); \
		} \
	} while (0)
#define OK(expression) IS(0, expression)
#define TRUE(expression) IS(1, !!(expression))

// Defines a case, which main finds by its name.
#define CASE(name) \
	void case_##name(void); \
	void case_##name(void)

// Waits for a child, and returns its wait status.
static inline int reap(pid_t child)
{
	int status;

	IS(child, waitpid(child, &status, 0));
	return status;
}
