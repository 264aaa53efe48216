// Reads a scenario file: lines, words, ranges and includes.
#include <ctype.h>
#include <errno.h>
#include <stdio.h>

#include "parse.h"

struct scenario scenario;

struct words {
	char *at[COUNT(((struct settings *)0)->at)];
	int len;
};

// split cuts a line into words in place, dropping quotes and the comment.
static struct words split(char *in)
{
	struct words words = {0};
	for (;;) {
		while (isspace((unsigned char)*in))
			in++;
		if (!*in || *in == '#')
			return words;
		if (words.len == COUNT(words.at))
			refuse("too many words");
		char *out = words.at[words.len++] = in;
		bool quoted = false;
		for (; *in && (quoted || !isspace((unsigned char)*in)); in++) {
			if (*in == '"')
				quoted = !quoted;
			else
				*out++ = *in;
		}
		if (quoted)
			refuse("a quote is not closed");
		if (*in)
			in++;
		*out = 0;
	}
}

// expand fills in {n}, {p} and sums such as {n+1}.
static char *expand(const char *text, int n, int p)
{
	const char *open = strchr(text, '{');
	if (!open)
		return format("%s", text);
	if (open[1] != 'n' && open[1] != 'p')
		refuse("only {n} and {p} can stand in \"%s\"", text);
	char *close = (char *)open + 2;
	long value = open[1] == 'n' ? n : p;
	if (*close == '+' || *close == '-')
		value += strtol(close, &close, 10);
	if (*close != '}')
		refuse("a brace is not closed in \"%s\"", text);
	return format("%.*s%ld%s", (int)(open - text), text, value, expand(close + 1, n, p));
}

static const struct settings *settings(const struct words *words, int from, int n, int p)
{
	static struct settings all;
	all.len = 0;
	for (int i = from; i < words->len; i++) {
		const char *word = words->at[i];
		char *key = after(word, "say=") ? format("%s", word) : expand(word, n, p);
		char *equals = strchr(key, '=');
		if (!equals)
			refuse("unknown word \"%s\": expected key=value", word);
		*equals = 0;
		all.at[all.len++] = (struct setting){key, equals + 1};
	}
	return &all;
}

static const char *subject(const struct words *words)
{
	if (words->len < 2)
		refuse("%s needs a name", words->at[0]);
	return words->at[1];
}

static void for_names(const struct words *words, void (*set)(const char *, const struct settings *))
{
	struct range r = range_parse(subject(words));
	if (r.port)
		refuse("%s takes no port number", words->at[0]);
	for (int n = r.first; n <= r.last; n++)
		set(range_name(&r, n), settings(words, 2, n, 0));
}

static void for_ports(const struct words *words, void (*set)(struct port *, const struct settings *))
{
	struct range r = range_parse(subject(words));
	for (int n = r.first; n <= r.last; n++) {
		struct device *device = device_named(range_name(&r, n));
		for (int p = r.port ? r.port : 1; p <= (r.port ? r.port : device->port_count); p++)
			set(port_numbered(device, p), settings(words, 2, n, p));
	}
}

static void read_file(const char *file);

static void include(const struct words *words)
{
	static int depth;
	const char *name = subject(words), *slash = strrchr(place.file, '/');
	if (words->len > 2)
		refuse("unknown word \"%s\"", words->at[2]);
	if (++depth > 8)
		refuse("includes nest too deeply");
	struct place here = place;
	read_file(*name == '/' || !slash ? name : format("%.*s/%s", (int)(slash - here.file), here.file, name));
	place = here;
	depth--;
}

static void statement(const struct words *words)
{
	enum { INCLUDE, NODE, DEVICE, PCI, NETDEV, PORT, GID, COUNTER, PATH, FAULT };
	static const char *const names[] = {"include", "node", "device", "pci", "netdev", "port",
					    "gid", "counter", "path", "fault", NULL};
	switch (choice(words->at[0], names)) {
	case INCLUDE: include(words); break;
	case NODE: set_node(settings(words, 1, 0, 0)); break;
	case DEVICE: for_names(words, set_device); break;
	case PCI: set_pci(format("%s", subject(words)), settings(words, 2, 0, 0)); break;
	case NETDEV: for_names(words, set_netdev); break;
	case PORT: for_ports(words, set_port); break;
	case GID: for_ports(words, set_gid); break;
	case COUNTER: for_ports(words, set_counters); break;
	case PATH: add_path(settings(words, 1, 0, 0)); break;
	case FAULT: add_fault(settings(words, 1, 0, 0)); break;
	}
}

static void read_file(const char *file)
{
	FILE *in = fopen(file, "re");
	if (!in && place.file)
		refuse("%s: %s", file, strerror(errno));
	if (!in)
		die("%s: %s", file, strerror(errno));
	char *line = NULL;
	size_t size = 0;
	for (place = (struct place){file, 1}; getline(&line, &size, in) >= 0; place.line++) {
		struct words words = split(line);
		if (words.len)
			statement(&words);
	}
	if (ferror(in))
		refuse("%s", strerror(errno));
	free(line);
	fclose(in);
}

void scenario_load(const char *file)
{
	read_file(file);
	fill_defaults();
}
