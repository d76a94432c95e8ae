/* What C99 leaves to the compiler. */
#ifndef TNN_PLATFORM_H
#define TNN_PLATFORM_H

#include <stddef.h>
#include <stdint.h> /* Also defines __GLIBC__, where that is the C library. */

#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT __attribute__((visibility("default")))
#endif

#ifdef _MSC_VER
#define THREAD_LOCAL __declspec(thread)
#define RESTRICT __restrict
#else
#define THREAD_LOCAL __thread
#define RESTRICT restrict
#endif

/* Compiles a static function twice. The loader picks the one with 256-bit fused multiply-adds
   where the processor has them, so one binary serves every x86-64. Clang 14 needs the name to be
   unique across files. */
#if defined(__x86_64__) && defined(__GLIBC__) && defined(__has_attribute)
#if __has_attribute(target_clones) && !defined(__SANITIZE_THREAD__)
#define VECTORISED __attribute__((target_clones("fma", "default")))
#endif
#endif
#ifndef VECTORISED
#define VECTORISED
#endif

#endif
