/* Since glibc 2.38, _GNU_SOURCE renames strtol and sscanf to symbols that the guest's glibc lacks.
 * The guest's copy of the stand-in libraries is compiled with this file first. */
#include <features.h>
#undef __GLIBC_USE_C2X_STRTOL
#define __GLIBC_USE_C2X_STRTOL 0
#undef __GLIBC_USE_C23_STRTOL
#define __GLIBC_USE_C23_STRTOL 0
