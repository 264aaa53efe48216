// What the parts of the scenario parser share.
#ifndef VERBSIM_PARSE_H
#define VERBSIM_PARSE_H

#include <string.h>

#include "scenario.h"

// A setting is one key=value word, with {n} and {p} filled in. The value lives for ever.
struct setting {
	const char *key, *value;
};

struct settings {
	struct setting at[64];
	int len;
};

#define IS(setting, name) (strcmp((setting)->key, name) == 0)
#define EACH_SETTING(name, all) for (const struct setting *name = (all)->at; name < (all)->at + (all)->len; name++)

// words.c
_Noreturn void refuse(const char *pattern, ...) __attribute__((format(printf, 1, 2)));
_Noreturn void unknown_key(const struct setting *s);
int number(const char *text, long min, long max);
int choice(const char *text, const char *const names[]);
int errno_named(const char *text);
const char *after(const char *text, const char *prefix);

// A range is a name such as mlx5_0-7:1. A plain name has first == last.
struct range {
	char *stem;
	bool numbered;
	int first, last, port; // port is 0 for all of them
};
struct range range_parse(const char *text);
char *range_name(const struct range *r, int n);

// statements.c
struct device *device_named(const char *name);
struct port *port_numbered(const struct device *device, int port);
struct netdev *netdev_named(const char *name); // creates it if it is new
void set_node(const struct settings *all);
void set_device(const char *name, const struct settings *all);
void set_pci(const char *bdf, const struct settings *all);
void set_netdev(const char *name, const struct settings *all);
void set_port(struct port *port, const struct settings *all);
void set_gid(struct port *port, const struct settings *all);
void set_counters(struct port *port, const struct settings *all);

// rules.c
void add_path(const struct settings *all);
void add_fault(const struct settings *all);

// defaults.c
void fill_defaults(void);

// Where the parser is, for its messages.
extern struct place {
	const char *file;
	int line;
} place;

#endif
