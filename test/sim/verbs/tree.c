#include "tree.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "scenario.h"

#define MANIFEST ".verbsim-files"
#define SCRATCH ".verbsim-new"

static LIST(char) written;

static void must(bool ok, const char *path)
{
	if (!ok)
		die("%s: %s", path, strerror(errno));
}

static void make_dirs(const char *dir)
{
	if (mkdir(dir, 0755) == 0 || errno == EEXIST)
		return;
	const char *slash = strrchr(dir, '/');
	must(errno == ENOENT && slash && slash != dir, dir);
	make_dirs(format("%.*s", (int)(slash - dir), dir));
	must(mkdir(dir, 0755) == 0 || errno == EEXIST, dir);
}

void tree_open(const char *dir)
{
	umask(022);
	make_dirs(dir);
	must(chdir(dir) == 0 && flock(open(".", O_RDONLY), LOCK_EX) == 0, dir);
	unlink(SCRATCH);
}

void tree_dir(const char *dir)
{
	make_dirs(dir);
	APPEND(written, format("%s", dir));
}

static const char *claim(const char *dir, const char *name)
{
	return APPEND(written, format("%s/%s", dir, name));
}

// publish renames the scratch file into place. A folder that somebody else has put there stays.
static void publish(const char *dir, const char *path)
{
	if (rename(SCRATCH, path) == 0)
		return;
	if (errno == EISDIR) {
		must(unlink(SCRATCH) == 0, SCRATCH);
		written.len--;
		return;
	}
	make_dirs(dir);
	must(rename(SCRATCH, path) == 0, path);
}

static bool holds(const char *path, const void *bytes, size_t len)
{
	char old[4096];
	int fd = open(path, O_RDONLY | O_NOFOLLOW);
	if (fd < 0)
		return false;
	bool same = read(fd, old, sizeof(old)) == (ssize_t)len && memcmp(old, bytes, len) == 0;
	close(fd);
	return same;
}

void tree_bytes(const char *dir, const char *name, const void *bytes, size_t len)
{
	const char *path = claim(dir, name);
	if (holds(path, bytes, len))
		return;
	int fd = open(SCRATCH, O_WRONLY | O_CREAT | O_EXCL, 0644);
	must(fd >= 0 && write(fd, bytes, len) == (ssize_t)len && close(fd) == 0, path);
	publish(dir, path);
}

void tree_line(const char *dir, const char *name, const char *pattern, ...)
{
	char line[4096];
	va_list args;
	va_start(args, pattern);
	vsnprintf(line, sizeof(line) - 1, pattern, args);
	va_end(args);
	strcat(line, "\n");
	tree_bytes(dir, name, line, strlen(line));
}

static void put_link(const char *dir, const char *name, const char *text)
{
	char old[PATH_MAX] = "";
	const char *path = claim(dir, name);
	if (readlink(path, old, sizeof(old) - 1) > 0 && strcmp(old, text) == 0)
		return;
	must(symlink(text, SCRATCH) == 0, path);
	publish(dir, path);
}

// As in sysfs, a link climbs to the nearest folder that is above both ends, and so ends in the target's name.
void tree_link(const char *dir, const char *name, const char *target)
{
	const char *from = format("%s/", dir), *climb = "";
	size_t shared = 0;
	for (size_t i = 0; from[i] && from[i] == target[i]; i++)
		if (from[i] == '/')
			shared = i + 1;
	for (from += shared; *from; from++)
		if (*from == '/')
			climb = format("../%s", climb);
	put_link(dir, name, format("%s%s", climb, target + shared));
}

void tree_unreadable(const char *dir, const char *name)
{
	put_link(dir, name, "."); // reading a folder gives EISDIR
}

static int by_name(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

static bool was_written(const char *path)
{
	return bsearch(&path, written.at, written.len, sizeof(char *), by_name);
}

// remove_stale also removes the folders that this leaves empty.
static void remove_stale(char *path)
{
	remove(path);
	for (char *slash; (slash = strrchr(path, '/'));) {
		*slash = 0;
		if (was_written(path) || rmdir(path) != 0)
			return;
	}
}

void tree_close(void)
{
	qsort(written.at, written.len, sizeof(char *), by_name);
	// In order of name the links in bus/ and class/ go before the devices/ that they lead to.
	FILE *old = fopen(MANIFEST, "r");
	for (char path[PATH_MAX]; old && fgets(path, sizeof(path), old);) {
		path[strcspn(path, "\n")] = 0;
		if (!was_written(path))
			remove_stale(path);
	}
	FILE *manifest = fopen(SCRATCH, "w");
	must(manifest, MANIFEST);
	EACH(char, path, written)
		fprintf(manifest, "%s\n", path);
	must(fclose(manifest) == 0 && rename(SCRATCH, MANIFEST) == 0, MANIFEST);
}
