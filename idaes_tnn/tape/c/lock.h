/* The one lock around the external function's memory. Only ampl.c includes this. */
#ifndef TNN_LOCK_H
#define TNN_LOCK_H

#ifdef _WIN32
#include <windows.h>

static SRWLOCK mutex = SRWLOCK_INIT;
static void lock(void) { AcquireSRWLockExclusive(&mutex); }
static int try_lock(void) { return TryAcquireSRWLockExclusive(&mutex); }
static void unlock(void) { ReleaseSRWLockExclusive(&mutex); }
static void guard_forks(void) {}
#else
#include <pthread.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static void lock(void) { pthread_mutex_lock(&mutex); }
static int try_lock(void) { return !pthread_mutex_trylock(&mutex); }
static void unlock(void) { pthread_mutex_unlock(&mutex); }

/* A child process must not inherit a lock that some other thread held. */
static void guard_forks(void) { pthread_atfork(lock, unlock, unlock); }
#endif

#endif
