// The one door of every exported call: whether it exists, the trace, and faults.
#include "sim.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <time.h>

static int trace = -1;
static bool relocated;
static _Atomic bool initialized;
static __thread bool initialized_here;

// A program that binds at start runs resolvers before libc is usable.
__attribute__((constructor)) static void note_relocated(void)
{
	relocated = true;
}

bool symbol_present(const struct symbol *symbol)
{
	if (!relocated)
		return true;
	sim_load();
	for (int i = 0; i < sim.missing_count; i++)
		if (!strcmp(sim.missing[i], symbol->name))
			return false;
	return symbol->since <= (symbol->name[0] == 'c' ? sim.cuda : sim.major);
}

// Whether name is the exported name, with or without its _vN.
bool symbol_is(const char *exported, const char *name)
{
	size_t length = strlen(name);

	return !strncmp(exported, name, length) && (!exported[length] || !strncmp(exported + length, "_v", 2));
}

void sim_note_init(void)
{
	if (!initialized)
		initialized = initialized_here = true;
}

static void open_trace(void)
{
	const char *path = getenv("GPUSIM_TRACE");

	if (path && *path && (trace = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666)) < 0)
		sim_die("%s: %s", path, strerror(errno));
}

static void write_trace(const struct call *call)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	char gpu[12] = "-";

	pthread_once(&once, open_trace);
	if (trace < 0)
		return;
	if (call->gpu != NONE)
		sprintf(gpu, "%d", call->gpu);
	dprintf(trace, "%d %s gpu=%s context=%d\n", getpid(), call->name, gpu, call->context);
}

static bool matches(struct fault *fault, const struct call *call)
{
	if (!symbol_is(call->name, fault->call) || (fault->gpu != NONE && fault->gpu != call->gpu) ||
	    (fault->peer != NONE && fault->peer != call->peer))
		return false;
	if ((fault->when == WHEN_NO_CONTEXT && call->context) || (fault->when == WHEN_CONTEXT && !call->context) ||
	    (fault->when == WHEN_SECOND_THREAD && (!initialized || initialized_here)))
		return false;
	if (fault->visible != NONE) {
		struct visible visible;

		visible_read(&visible);
		if (!(visible.named >> fault->visible & 1))
			return false;
	}
	return fault->nth == NONE || __atomic_add_fetch(&fault->matches, 1, __ATOMIC_RELAXED) == fault->nth;
}

static void flood(void)
{
	static const char junk[] = "\033[2J\033]0;junk\a\r\b\0\xff\xfe{\"junk\":\n";
	char chunk[4096];

	for (size_t i = 0; i < sizeof(chunk); i++)
		chunk[i] = junk[i % (sizeof(junk) - 1)];
	for (size_t sent = 0; sent < 2 * MIB; sent += sizeof(chunk)) {
		fwrite(chunk, 1, sizeof(chunk), stdout);
		fwrite(chunk, 1, sizeof(chunk), stderr);
	}
	fflush(stdout);
}

static void delay(long milliseconds)
{
	struct timespec left = {milliseconds / 1000, milliseconds % 1000 * 1000000};

	while (nanosleep(&left, &left) && errno == EINTR)
		;
}

static void touch(const char *path)
{
	int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);

	if (fd < 0)
		sim_die("%s: %s", path, strerror(errno));
	close(fd);
}

static int act(const struct fault *fault, struct call *call)
{
	static int *volatile nowhere;

	if (fault->say)
		dprintf(STDERR_FILENO, "%s\n", fault->say);
	if (fault->print)
		dprintf(STDOUT_FILENO, "%s\n", fault->print);
	switch (fault->action) {
	case ACT_ERROR:
		return fault->argument;
	case ACT_ABORT:
		abort();
	case ACT_SEGV:
		*nowhere = 1;
		break;
	case ACT_EXIT:
		exit(fault->argument);
	case ACT_HANG:
	case ACT_HANG_HARD:
		signal(SIGTERM, fault->action == ACT_HANG ? SIG_DFL : SIG_IGN);
		for (;;)
			pause();
	case ACT_DELAY:
		delay(fault->argument);
		break;
	case ACT_CORRUPT:
		call->corrupt = true;
		call->sm = fault->sm;
		break;
	case ACT_DROP:
		call->drop = true;
		break;
	case ACT_FLOOD:
		flood();
		break;
	case ACT_WRITE:
		touch(fault->path);
		break;
	}
	return 0;
}

// Returns the error that a fault asks for, or 0.
int sim_hook(struct call *call)
{
	int error = 0;

	sim_load();
	snprintf(call->name, sizeof(call->name), "%.*s", (int)(strlen(call->function) - strlen("_body")), call->function);
	write_trace(call);
	for (int i = 0; i < sim.fault_count; i++) {
		if (matches(&sim.faults[i], call)) {
			int code = act(&sim.faults[i], call);

			error = error ? error : code;
		}
	}
	return error;
}
