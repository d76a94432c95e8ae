/* Allocates and frees workspaces. */
#include "workspace.h"

#include <stdlib.h>
#include <string.h>

#define ROW_SIZE (LANES * sizeof(double))

Workspace *tnn_new_workspace(const Tape *tape)
{
    Workspace *work = calloc(1, sizeof *work);
    if (!work) return NULL;
    work->tape = tape;
    work->value = malloc(tape->n_slots * sizeof(double));
    work->slope = malloc(tape->n_slots * sizeof(double));
    work->curvature = malloc(tape->n_slots * sizeof(double));
    work->varies = malloc(tape->n_slots);
    work->matrix = malloc((tape->largest_matrix + 1) * sizeof(double));
    work->terms = malloc((tape->longest_axis + 1) * sizeof(double *));
    work->offsets = malloc((tape->longest_axis + 1) * sizeof(size_t));
    if (!work->value || !work->slope || !work->curvature || !work->varies || !work->matrix ||
        !work->terms || !work->offsets) {
        tnn_free_workspace(work);
        return NULL;
    }
    memcpy(work->value, tape->numbers, tape->n_constants * sizeof(double));
    return work;
}

int tnn_reserve_lanes(Workspace *work, size_t count)
{
    const size_t n_slots = work->tape->n_slots;
    for (Lanes *lanes = work->lanes; lanes < work->lanes + count; lanes++) {
        unsigned char *start;
        if (lanes->allocation) continue;
        if (!(start = lanes->allocation = malloc((n_slots + 1) * ROW_SIZE + n_slots))) return 1;
        start += ROW_SIZE - (uintptr_t)start % ROW_SIZE; /* Each row is then one cache line. */
        lanes->rows = (double *)start;
        lanes->live = start + n_slots * ROW_SIZE;
    }
    return 0;
}

uint64_t tnn_workspace_footprint(const Tape *tape)
{
    const uint64_t per_slot = 3 * sizeof(double) + 1 + 3 * (ROW_SIZE + 1);
    return per_slot * tape->n_slots + 8 * (tape->largest_matrix + 2 * tape->longest_axis);
}

void tnn_free_workspace(Workspace *work)
{
    if (!work) return;
    for (size_t i = 0; i < 3; i++) free(work->lanes[i].allocation);
    free(work->value);
    free(work->slope);
    free(work->curvature);
    free(work->varies);
    free(work->matrix);
    free((void *)work->terms);
    free(work->offsets);
    free(work);
}
