#include "lanes.h"

#define BLOCK 4

/* Four sums at once share each term that is loaded, and stay in registers. */
VECTORISED static void sum_block(Lanes *to, const Slot *targets, const double *const *factors,
                                 const double *const *terms, const size_t *offsets, size_t count)
{
    double s0[LANES] = {0}, s1[LANES] = {0}, s2[LANES] = {0}, s3[LANES] = {0};
    for (size_t k = 0; k < count; k++) {
        const double *term = terms[k];
        const double f0 = factors[0][offsets[k]], f1 = factors[1][offsets[k]];
        const double f2 = factors[2][offsets[k]], f3 = factors[3][offsets[k]];
        for (int l = 0; l < LANES; l++) {
            s0[l] += f0 * term[l];
            s1[l] += f1 * term[l];
            s2[l] += f2 * term[l];
            s3[l] += f3 * term[l];
        }
    }
    add_row(to, targets[0], 1, s0);
    add_row(to, targets[1], 1, s1);
    add_row(to, targets[2], 1, s2);
    add_row(to, targets[3], 1, s3);
}

VECTORISED static void sum_one(Lanes *to, Slot target, const double *factors,
                               const double *const *terms, const size_t *offsets, size_t count)
{
    double sum[LANES] = {0};
    for (size_t k = 0; k < count; k++)
        for (int l = 0; l < LANES; l++) sum[l] += factors[offsets[k]] * terms[k][l];
    add_row(to, target, 1, sum);
}

void tnn_combine(Workspace *work, Lanes *to, Axis targets, const unsigned char *wanted,
                 const Lanes *from, Axis sources, const double *factors)
{
    Slot block[BLOCK];
    const double *block_factors[BLOCK];
    size_t n_terms = 0, filled = 0;

    for (size_t k = 0; k < sources.count; k++) {
        const Slot source = sources.slots[k * sources.stride];
        if (!from->live[source]) continue;
        work->terms[n_terms] = row_of(from, source);
        work->offsets[n_terms++] = k * sources.factor_stride;
    }
    if (!n_terms) return;
    for (size_t i = 0; i < targets.count; i++) {
        const Slot target = targets.slots[i * targets.stride];
        if (wanted && !wanted[target]) continue;
        block[filled] = target;
        block_factors[filled++] = factors + i * targets.factor_stride;
        if (filled < BLOCK) continue;
        sum_block(to, block, block_factors, work->terms, work->offsets, n_terms);
        filled = 0;
    }
    for (size_t i = 0; i < filled; i++)
        sum_one(to, block[i], block_factors[i], work->terms, work->offsets, n_terms);
}

int tnn_pack(Workspace *work, const Slot *slots, size_t count, const Lanes *lanes, size_t lane)
{
    int any = !lanes;
    for (size_t i = 0; i < count; i++) {
        work->matrix[i] = lanes ? entry_of(lanes, slots[i], lane) : work->value[slots[i]];
        any |= work->matrix[i] != 0;
    }
    return any;
}
