#define _CRT_SECURE_NO_WARNINGS
#include "files.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#ifdef _WIN32
#include <windows.h>

/* fopen would read the path in the machine's code page. */
static FILE *open_utf8(const char *path)
{
    const int length = MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path, -1, NULL, 0);
    wchar_t *wide = length > 0 ? malloc((size_t)length * sizeof *wide) : NULL;
    FILE *file = NULL;
    errno = EINVAL;
    if (wide && MultiByteToWideChar(CP_UTF8, 0, path, -1, wide, length))
        file = _wfopen(wide, L"rb");
    free(wide);
    return file;
}
#else
static FILE *open_utf8(const char *path) { return fopen(path, "rb"); }
#endif

/* A hexadecimal digit's value, or -1. */
static int digit(char c)
{
    if (c >= '0' && c <= '9') return c - '0';
    if (c >= 'A' && c <= 'F') return c - 'A' + 10;
    return c >= 'a' && c <= 'f' ? c - 'a' + 10 : -1;
}

/* Gives 0 if an escape is incomplete, or stands for a zero byte. = may stand for %, which Pyomo
   cannot write into an NL file. */
static int decode(const char *encoded, unsigned char *path)
{
    for (; *encoded; encoded++, path++) {
        *path = (unsigned char)*encoded;
        if (*encoded != '%' && *encoded != '=') continue;
        if (digit(encoded[1]) < 0 || digit(encoded[2]) < 0) return 0;
        if (!(*path = (unsigned char)(16 * digit(encoded[1]) + digit(encoded[2])))) return 0;
        encoded += 2;
    }
    *path = 0;
    return 1;
}

FILE *tnn_open(const char *encoded)
{
    unsigned char *path = malloc(strlen(encoded) + 1);
    FILE *file = NULL;
    int cause = path ? EINVAL : ENOMEM;
    if (path && decode(encoded, path) && !(file = open_utf8((const char *)path))) cause = errno;
    free(path);
    errno = cause;
    return file;
}

unsigned char *tnn_read_file(FILE *file, size_t limit, size_t *size, const char **fault)
{
    const long length = fseek(file, 0, SEEK_END) ? -1 : ftell(file);
    unsigned char *bytes;
    *fault = "it is not an ordinary file, or is past the size limits of a tape";
    if (length < 0 || (unsigned long)length > limit || fseek(file, 0, SEEK_SET)) return NULL;
    *fault = "there is not enough memory to hold it";
    if (!(bytes = malloc((size_t)length + 1))) return NULL;
    *size = fread(bytes, 1, (size_t)length, file);
    *fault = NULL;
    return bytes;
}
