// The values that scenario statements are made of.
#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>

#include "parse.h"

struct place place;

void refuse(const char *pattern, ...)
{
	char text[512];
	va_list args;
	va_start(args, pattern);
	vsnprintf(text, sizeof(text), pattern, args);
	va_end(args);
	die("%s:%d: %s", place.file, place.line, text);
}

void unknown_key(const struct setting *s)
{
	refuse("unknown key \"%s\"", s->key);
}

int number(const char *text, long min, long max)
{
	char *end;
	long value = strtol(text, &end, after(text, "0x") ? 16 : 10);
	if (end == text || *end || value < min || value > max)
		refuse("\"%s\" is not a number from %ld to %ld", text, min, max);
	return (int)value;
}

int choice(const char *text, const char *const names[])
{
	for (int i = 0; names[i]; i++)
		if (strcmp(text, names[i]) == 0)
			return i;
	refuse("unknown word \"%s\"", text);
}

int errno_named(const char *text)
{
	for (int value = 1; value < 256; value++) {
		const char *name = strerrorname_np(value);
		if (name && strcmp(name, text) == 0)
			return value;
	}
	if (!isdigit((unsigned char)*text))
		refuse("unknown errno \"%s\"", text);
	return number(text, 1, 4095);
}

// after returns what follows the prefix, or NULL if the text starts otherwise.
const char *after(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

static char *digits_before(char *start, char *end)
{
	while (end > start && isdigit((unsigned char)end[-1]))
		end--;
	return end;
}

struct range range_parse(const char *text)
{
	struct range r = {.stem = format("%s", text)};
	char *colon = strchr(r.stem, ':');
	if (colon) {
		r.port = number(colon + 1, 1, MAX_PORTS);
		*colon = 0;
	}
	if (!*r.stem || *r.stem == '.' || strpbrk(r.stem, "/=") || strlen(r.stem) >= IBV_SYSFS_NAME_MAX)
		refuse("\"%s\" is not a name", text);

	char *last = digits_before(r.stem, strchr(r.stem, 0));
	if (!*last)
		return r;
	r.first = r.last = number(last, 0, 1 << 30);
	if (last == r.stem || last[-1] != '-')
		return r;
	char *first = digits_before(r.stem, last - 1);
	if (first == last - 1)
		return r;
	last[-1] = 0;
	r.first = number(first, r.last > 1023 ? r.last - 1023 : 0, r.last);
	r.numbered = true;
	*first = 0;
	return r;
}

char *range_name(const struct range *r, int n)
{
	return r->numbered ? format("%s%d", r->stem, n) : r->stem;
}
