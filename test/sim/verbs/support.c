// Allocation and giving up.
#include <stdarg.h>
#include <stdio.h>

#include "scenario.h"

void die(const char *pattern, ...)
{
	char text[1024];
	va_list args;
	va_start(args, pattern);
	vsnprintf(text, sizeof(text), pattern, args);
	va_end(args);
	fprintf(stderr, "verbsim: %s\n", text);
	abort();
}

static void *checked(void *memory)
{
	if (!memory)
		die("out of memory");
	return memory;
}

void *zeroed(size_t size)
{
	return checked(calloc(1, size ? size : 1));
}

void *grow(void *items, int len, size_t item_size)
{
	bool full = (len & (len - 1)) == 0; // the capacity is the next power of two
	return full ? checked(realloc(items, (len ? 2 * (size_t)len : 1) * item_size)) : items;
}

char *format(const char *pattern, ...)
{
	char *text;
	va_list args;
	va_start(args, pattern);
	int len = vasprintf(&text, pattern, args);
	va_end(args);
	return checked(len < 0 ? NULL : text);
}
