/* The memory of an evaluation, and the passes over a tape that fill it. */
#ifndef TNN_WORKSPACE_H
#define TNN_WORKSPACE_H

#include "tape.h"

/* Derivatives travel this many at a time, however many are wanted. That bounds the memory, and
   gives the compiler loops of a fixed length to vectorise. */
#define LANES 8

/* A row of LANES derivatives for each slot. A row that is not `live` is zero by the tape's
   structure: it is never read, so it costs nothing and cannot turn an infinity into a NaN. */
typedef struct {
    double *rows;
    unsigned char *live;
    void *allocation;
} Lanes;

/* What turns a pass of first derivatives into one of second derivatives, by the product rule:
   the tangents, and one lane of other tangents (going forward) or of adjoints (in reverse). */
typedef struct {
    const Lanes *tangents, *other;
    size_t lane;
} SecondOrder;

struct Workspace {
    const Tape *tape;
    int evaluated;             /* Whether `value` belongs to the inputs that it holds. */
    double *value;             /* By slot. */
    double *slope, *curvature; /* By slot, for the results of FUNCTION. */
    unsigned char *varies;     /* By slot: 0 only if no input of interest reaches it. */
    Lanes lanes[3];            /* Allocated when first needed. */
    double *matrix;            /* Scratch, for one operand of MATMUL. */
    const double **terms;      /* Scratch, for tnn_combine. */
    size_t *offsets;
};

/* Allocates the first `count` of work->lanes. Gives 1 if memory ran out. */
int tnn_reserve_lanes(Workspace *work, size_t count);

/* The most bytes that a workspace comes to hold. */
uint64_t tnn_workspace_footprint(const Tape *tape);

/* Fills value, slope and curvature, unless they are already those at x. */
void tnn_evaluate(Workspace *work, const double *x);

/* The slot that MAXIMUM takes from a row: the first NaN, or else the first of the greatest. */
Slot tnn_argmax(const double *value, const Slot *row, size_t length);

/* Carries the rows of the inputs to every slot. `second` may be NULL. */
void tnn_forward(Workspace *work, Lanes *lanes, const SecondOrder *second);

/* Carries the rows of the outputs back to every slot that `varies`. `second` may be NULL. */
void tnn_reverse(Workspace *work, Lanes *lanes, const SecondOrder *second);

typedef struct {
    double value, slope, curvature;
} Jet;

Jet tnn_function(Function function, double x);

#endif
