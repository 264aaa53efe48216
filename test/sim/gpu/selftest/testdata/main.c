// Runs the case that the argument names. A wrong answer ends it with status 1.
#include <dlfcn.h>

#include "check.h"

int main(int argc, char **argv)
{
	char name[64];

	IS(2, argc);
	snprintf(name, sizeof(name), "case_%s", argv[1]);
	void (*run)(void) = dlsym(RTLD_DEFAULT, name);

	TRUE(run);
	run();
	return 0;
}
