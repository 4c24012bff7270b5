#ifndef BOARD_H
#define BOARD_H

#include <stdint.h>

/* Sends text to the debugger or emulator. */
void board_print(const char *text);

/* The ticks of the core's clock since reset. */
uint32_t board_ticks(void);

#endif
