/* Reads the files that the external function's string argument names. */
#ifndef TNN_FILES_H
#define TNN_FILES_H

#include <stdio.h>

#include "platform.h"

/* Opens a percent-encoded UTF-8 path for reading. Gives NULL, with errno set, if it cannot. */
FILE *tnn_open(const char *encoded);

/* All of a file, which the caller frees. Gives NULL and a fault if it has over `limit` bytes. */
unsigned char *tnn_read_file(FILE *file, size_t limit, size_t *size, const char **fault);

#endif
