/* The leading fields of the two structs in AMPL's interface for external functions. A solver owns
   them both, so the fields that follow need not be declared. */
#ifndef TNN_AMPL_H
#define TNN_AMPL_H

#include "platform.h"

typedef struct Exports Exports;

typedef struct {
    int n, nr;       /* The numbers of arguments, and of real ones. */
    int *at;         /* For each argument, its place in ra; negative for a string. */
    double *ra;      /* The real arguments. */
    const char **sa; /* The strings. */
    double *derivs;  /* If not NULL, takes the first derivatives by ra. */
    double *hes;     /* If not NULL, takes the second, with (i, j) at i + j (j + 1) / 2. */
    char *dig;       /* If not NULL, marks the entries of ra whose derivatives are not wanted. */
    void *funcinfo;
    Exports *exports;
    void *function, *tva;
    const char *error; /* Set to report an evaluation error. */
} Arguments;

typedef double ExternalFunction(Arguments *);

enum { TAKES_STRINGS = 1, ANY_NUMBER_OF_ARGUMENTS = -1 };

struct Exports {
    void *error_stream;
    void (*add_function)(const char *name, ExternalFunction *function, int type, int n_arguments,
                         void *funcinfo, Exports *exports);
};

/* What a solver calls on loading the library. It registers tnn_network. */
EXPORT void funcadd_ASL(Exports *exports);

#endif
