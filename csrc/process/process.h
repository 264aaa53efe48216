#ifndef GPUHEALTHD_PROCESS_H
#define GPUHEALTHD_PROCESS_H

#include <stdint.h>

void process_watch_endings(int32_t *thread);
void process_restore_signals(void);

#endif
