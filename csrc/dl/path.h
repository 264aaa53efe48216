#ifndef GPUHEALTHD_DL_PATH_H
#define GPUHEALTHD_DL_PATH_H

#include <dlfcn.h>
#include <link.h>

static inline const char *library_path(void *library)
{
	struct link_map *map;

	return dlinfo(library, RTLD_DI_LINKMAP, &map) == 0 ? map->l_name : "";
}

#endif
