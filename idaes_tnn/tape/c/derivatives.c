/* Jacobians and Hessians, each by the mode that takes the fewest passes for its shape. */
#include <string.h>

#include "lanes.h"

static size_t chunks(size_t count) { return (count + LANES - 1) / LANES; }

/* How many of `count` things are in the chunk that starts at `first`. */
static size_t width(size_t first, size_t count)
{
    return count - first < LANES ? count - first : LANES;
}

static Slot input_slot(const Workspace *work, size_t input)
{
    return (Slot)(work->tape->n_constants + input);
}

static Lanes *cleared(Workspace *work, size_t which)
{
    memset(work->lanes[which].live, 0, work->tape->n_slots);
    return &work->lanes[which];
}

static void seed(Lanes *lanes, Slot slot, size_t lane, double amount)
{
    double row[LANES] = {0};
    row[lane] = amount;
    add_row(lanes, slot, 1, row);
}

/* Marks what the given inputs can reach, so that a reverse pass goes nowhere else. */
static void mark_varying(Workspace *work, const size_t *wrt, size_t n)
{
    memset(work->varies, 0, work->tape->n_slots);
    for (size_t j = 0; j < n; j++) work->varies[input_slot(work, wrt[j])] = 1;
    for (size_t i = 0; i < work->tape->n_instructions; i++) {
        const Instruction *op = &work->tape->instructions[i];
        size_t k = 0;
        while (k < op->n_operands && !work->varies[op->a[k]]) k++;
        if (k < op->n_operands) memset(work->varies + op->y[0], 1, op->n_results);
    }
}

/* Fills work->lanes[which] with the derivatives by up to LANES inputs. */
static const Lanes *tangents(Workspace *work, size_t which, const size_t *wrt, size_t n)
{
    Lanes *lanes = cleared(work, which);
    for (size_t l = 0; l < n; l++) seed(lanes, input_slot(work, wrt[l]), l, 1);
    tnn_forward(work, lanes, NULL);
    return lanes;
}

/* Fills work->lanes[0] with the derivatives of up to LANES outputs. */
static const Lanes *output_adjoints(Workspace *work, const size_t *outputs, size_t count)
{
    Lanes *lanes = cleared(work, 0);
    for (size_t l = 0; l < count; l++) seed(lanes, work->tape->outputs[outputs[l]], l, 1);
    tnn_reverse(work, lanes, NULL);
    return lanes;
}

/* Fills the first lane of work->lanes[0] with the derivatives of a weighted sum of outputs. */
static const Lanes *sum_adjoints(Workspace *work, const double *weights)
{
    Lanes *lanes = cleared(work, 0);
    for (size_t i = 0; i < work->tape->n_outputs; i++)
        if (weights[i] != 0) seed(lanes, work->tape->outputs[i], 0, weights[i]);
    tnn_reverse(work, lanes, NULL);
    return lanes;
}

static void read_gradient(const Workspace *work, const Lanes *adjoints, size_t lane,
                          const size_t *wrt, size_t n, double *gradient)
{
    for (size_t j = 0; j < n; j++) gradient[j] = entry_of(adjoints, input_slot(work, wrt[j]), lane);
}

static void forward_jacobian(Workspace *work, const size_t *wrt, size_t n, double *jacobian)
{
    for (size_t first = 0; first < n; first += LANES) {
        const Lanes *lanes = tangents(work, 0, wrt + first, width(first, n));
        for (size_t i = 0; i < work->tape->n_outputs; i++)
            for (size_t l = 0; l < width(first, n); l++)
                jacobian[i * n + first + l] = entry_of(lanes, work->tape->outputs[i], l);
    }
}

static void reverse_jacobian(Workspace *work, const size_t *wrt, size_t n, double *jacobian)
{
    const size_t m = work->tape->n_outputs;
    mark_varying(work, wrt, n);
    for (size_t first = 0; first < m; first += LANES) {
        size_t outputs[LANES];
        const Lanes *lanes;
        for (size_t l = 0; l < LANES; l++) outputs[l] = first + l;
        lanes = output_adjoints(work, outputs, width(first, m));
        for (size_t l = 0; l < width(first, m); l++)
            read_gradient(work, lanes, l, wrt, n, jacobian + (first + l) * n);
    }
    /* One output's infinite slope spoils the lanes beside it, so each that failed goes alone. */
    for (size_t i = 0; i < m; i++)
        if (!tnn_all_finite(jacobian + i * n, n))
            read_gradient(work, output_adjoints(work, &i, 1), 0, wrt, n, jacobian + i * n);
}

int tnn_jacobian(Workspace *work, const double *x, const size_t *wrt, size_t n, double *jacobian)
{
    if (tnn_reserve_lanes(work, 1)) return 1;
    tnn_evaluate(work, x);
    if (chunks(n) <= chunks(work->tape->n_outputs))
        forward_jacobian(work, wrt, n, jacobian);
    else
        reverse_jacobian(work, wrt, n, jacobian);
    return 0;
}

int tnn_gradient(Workspace *work, const double *x, const size_t *wrt, size_t n,
                 const double *weights, double *gradient)
{
    if (tnn_reserve_lanes(work, 1)) return 1;
    tnn_evaluate(work, x);
    mark_varying(work, wrt, n);
    read_gradient(work, sum_adjoints(work, weights), 0, wrt, n, gradient);
    return 0;
}

/* Stores the entries (i, j) with i <= j, for the chunk of i that starts at `first`. */
static void store(double *triangle, size_t first, size_t j, const Lanes *lanes, Slot slot)
{
    for (size_t l = 0; l < width(first, j + 1); l++)
        triangle[TRIANGLE(j) + first + l] = entry_of(lanes, slot, l);
}

/* Forward over reverse: a Hessian for each of the first `count` lanes of adjoints. */
static void reverse_hessians(Workspace *work, const Lanes *adjoints, size_t count,
                             const size_t *wrt, size_t n, double *const *triangles)
{
    for (size_t first = 0; first < n; first += LANES) {
        SecondOrder second = {tangents(work, 1, wrt + first, width(first, n)), adjoints, 0};
        mark_varying(work, wrt + first, n - first); /* Symmetry gives the earlier inputs. */
        for (; second.lane < count; second.lane++) {
            Lanes *lanes = cleared(work, 2);
            tnn_reverse(work, lanes, &second);
            for (size_t j = first; j < n; j++)
                store(triangles[second.lane], first, j, lanes, input_slot(work, wrt[j]));
        }
    }
}

/* Forward over forward: each pass gives up to LANES entries of every output's Hessian. */
static void forward_hessians(Workspace *work, const size_t *wrt, size_t n, const size_t *outputs,
                             size_t count, double *const *triangles)
{
    for (size_t first = 0; first < n; first += LANES) {
        SecondOrder second = {tangents(work, 0, wrt + first, width(first, n)), &work->lanes[0], 0};
        for (size_t j = first; j < n; j++) {
            Lanes *lanes = cleared(work, 2);
            second.lane = j % LANES;
            if (j > first && !second.lane) second.other = tangents(work, 1, wrt + j, width(j, n));
            tnn_forward(work, lanes, &second);
            for (size_t k = 0; k < count; k++)
                store(triangles[k], first, j, lanes, work->tape->outputs[outputs[k]]);
        }
    }
}

int tnn_hessian(Workspace *work, const double *x, const size_t *wrt, size_t n,
                const double *weights, double *hessian)
{
    if (tnn_reserve_lanes(work, 3)) return 1;
    tnn_evaluate(work, x);
    mark_varying(work, wrt, n);
    reverse_hessians(work, sum_adjoints(work, weights), 1, wrt, n, &hessian);
    /* Unfold the triangle in place. The last row moves first, so nothing unread is overwritten. */
    for (size_t j = n; j-- > 0;)
        memmove(hessian + j * n, hessian + TRIANGLE(j), (j + 1) * sizeof(double));
    for (size_t j = 0; j < n; j++)
        for (size_t i = 0; i < j; i++) hessian[i * n + j] = hessian[j * n + i];
    return 0;
}

/* For each chunk of inputs, forward mode takes a pass for about half of the inputs, and reverse
   mode one for each output. */
int tnn_hessians_come_together(size_t n, size_t count)
{
    return (n <= LANES ? n : (n + LANES) / 2) <= count;
}

static void reverse_output_hessians(Workspace *work, const size_t *wrt, size_t n,
                                    const size_t *outputs, size_t count, double *const *triangles)
{
    mark_varying(work, wrt, n);
    reverse_hessians(work, output_adjoints(work, outputs, count), count, wrt, n, triangles);
}

int tnn_output_hessians(Workspace *work, const double *x, const size_t *wrt, size_t n,
                        const size_t *outputs, size_t count, double *const *triangles)
{
    if (tnn_reserve_lanes(work, 3)) return 1;
    tnn_evaluate(work, x);
    if (tnn_hessians_come_together(n, count)) {
        forward_hessians(work, wrt, n, outputs, count, triangles);
        return 0;
    }
    for (size_t k = 0; k < count; k += LANES)
        reverse_output_hessians(work, wrt, n, outputs + k, width(k, count), triangles + k);
    for (size_t k = 0; k < count && count > 1; k++) /* As in reverse_jacobian. */
        if (!tnn_all_finite(triangles[k], TRIANGLE(n)))
            reverse_output_hessians(work, wrt, n, outputs + k, 1, triangles + k);
    return 0;
}
