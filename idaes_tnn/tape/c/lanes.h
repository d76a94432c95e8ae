/* Linear combinations of rows of derivatives: all the arithmetic of the two passes. */
#ifndef TNN_LANES_H
#define TNN_LANES_H

#include "workspace.h"

static inline double *row_of(const Lanes *lanes, Slot slot)
{
    return lanes->rows + (size_t)slot * LANES;
}

static inline double entry_of(const Lanes *lanes, Slot slot, size_t lane)
{
    return lanes->live[slot] ? row_of(lanes, slot)[lane] : 0;
}

/* to[target] += factor * row */
static inline void add_row(Lanes *to, Slot target, double factor, const double *RESTRICT row)
{
    double *RESTRICT sum = row_of(to, target);
    if (to->live[target])
        for (int l = 0; l < LANES; l++) sum[l] += factor * row[l];
    else
        for (int l = 0; l < LANES; l++) sum[l] = factor * row[l];
    to->live[target] = 1;
}

/* to[target] += factor * from[source], which is another row. */
static inline void add_scaled(Lanes *to, Slot target, double factor, const Lanes *from, Slot source)
{
    if (from->live[source]) add_row(to, target, factor, row_of(from, source));
}

/* A row or a column of a matrix of slots, and the step that goes with it in a matrix of factors. */
typedef struct {
    const Slot *slots;
    size_t count, stride, factor_stride;
} Axis;

/* to[targets[i]] += the sum over k of factors[i, k] * from[sources[k]]. Unless `wanted` is NULL,
   it skips the targets at which that is 0. */
void tnn_combine(Workspace *work, Lanes *to, Axis targets, const unsigned char *wanted,
                 const Lanes *from, Axis sources, const double *factors);

/* Fills work->matrix with one lane of some slots, or with their values if `lanes` is NULL. Gives
   0 if the lane holds only zeros there, so that the terms it multiplies can be left out. */
int tnn_pack(Workspace *work, const Slot *slots, size_t count, const Lanes *lanes, size_t lane);

#endif
