// Writes files into a folder that others read and write at the same time.
// Paths are relative to that folder, and missing parents are made.
#ifndef VERBSIM_TREE_H
#define VERBSIM_TREE_H

#include <stddef.h>

void tree_open(const char *dir);
void tree_bytes(const char *dir, const char *name, const void *bytes, size_t len);
void tree_line(const char *dir, const char *name, const char *pattern, ...) __attribute__((format(printf, 3, 4)));
void tree_link(const char *dir, const char *name, const char *target);
void tree_dir(const char *dir);

// tree_unreadable makes a file that opens and then fails to read, even for root.
void tree_unreadable(const char *dir, const char *name);

// tree_close removes what the last run wrote and this one did not.
void tree_close(void);

#endif
