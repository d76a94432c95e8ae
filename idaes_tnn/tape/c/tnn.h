/* The evaluator's interface. docs/tape.md gives the tape's format and limits.

   A Tape never changes, and threads may share one. A Workspace serves one thread at a time, and
   must be freed before its tape. `wrt` lists the n inputs to differentiate by. Matrices are stored
   by rows. A function that returns int gives 0, or 1 if memory ran out; numbers that are not
   finite are results like any other. */
#ifndef TNN_H
#define TNN_H

#include "platform.h"

typedef struct Tape Tape;
typedef struct Workspace Workspace;

/* Checks and copies the bytes. Gives NULL, and a static text in *fault, if they are no tape. */
EXPORT Tape *tnn_read_tape(const unsigned char *bytes, size_t size, const char **fault);
EXPORT void tnn_free_tape(Tape *tape);

/* Gives NULL if memory ran out. */
EXPORT Workspace *tnn_new_workspace(const Tape *tape);
EXPORT void tnn_free_workspace(Workspace *work);

/* The outputs. */
EXPORT void tnn_values(Workspace *work, const double *x, double *values);

/* Outputs by n. Every entry of `wrt`, here and below, must be less than the number of inputs. */
EXPORT int tnn_jacobian(Workspace *work, const double *x, const size_t *wrt, size_t n,
                        double *jacobian);

/* The gradient, and the n by n Hessian, of the sum of the outputs times their weights. */
EXPORT int tnn_gradient(Workspace *work, const double *x, const size_t *wrt, size_t n,
                        const double *weights, double *gradient);
EXPORT int tnn_hessian(Workspace *work, const double *x, const size_t *wrt, size_t n,
                       const double *weights, double *hessian);

/* The Hessian of each of `count` outputs. That of outputs[k] goes to triangles[k], with the entry
   for i <= j at i + TRIANGLE(j). */
int tnn_output_hessians(Workspace *work, const double *x, const size_t *wrt, size_t n,
                        const size_t *outputs, size_t count, double *const *triangles);
#define TRIANGLE(n) ((n) * ((n) + 1) / 2)

/* Whether the Hessians of all outputs cost no more than those of `count` of them. */
int tnn_hessians_come_together(size_t n, size_t count);

int tnn_all_finite(const double *numbers, size_t count);

#endif
